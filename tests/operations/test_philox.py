import hashlib

import numpy as np
import pytest

import gpukern as gk
from tests.support import SIGMAS, assert_frequencies, assert_same_bits, host

# Random123's known answers for Philox4x32-10.
KNOWN = [
    ([0, 0, 0, 0], [0, 0], [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


def test_known_answers(backend):
    counters, keys, answers = (np.array(column, np.uint32) for column in zip(*KNOWN, strict=True))
    assert_same_bits(gk.random.philox4x32(counters, keys), answers)
    # The NumPy backend takes a few counters one by one, and more as arrays.
    assert_same_bits(gk.random.philox4x32(*(np.tile(x, (9, 1)) for x in (counters, keys))), np.tile(answers, (9, 1)))
    assert host(gk.random.philox4x32(*KNOWN[2][:2])).tolist() == KNOWN[2][2]
    crossed = gk.random.philox4x32(counters[:, None], keys)
    assert_same_bits(crossed[[0, 1, 2], [0, 1, 2]], answers)


def test_a_stream_is_the_documented_use_of_philox(backend):
    tag = hashlib.blake2b(b'["w", "bits"]', digest_size=8).digest()
    counter = np.append(np.array([9, 1], np.uint32), np.frombuffer(tag, np.uint32))
    identity = gk.random.philox4x32(counter, np.array([7, 2], np.uint32))
    expected = gk.random.philox4x32(np.array([5, 1, *identity[2:]], np.uint32), identity[:2])
    assert_same_bits(gk.random.bits(4, rng=gk.Key(7 + 2**33, 9 + 2**32, "w"), offset=4 * (5 + 2**32)), expected)


def test_each_byte_of_the_bits_is_uniform(backend):
    for byte in host(gk.random.bits(30_000, rng=1)).view(np.uint8).reshape(-1, 4).T:
        assert_frequencies(byte, np.ones(256))


@pytest.mark.parametrize("other", [gk.Key(8), gk.Key(7 + 2**32), gk.Key(7, 1), gk.Key(7, 2**32), gk.Key(7, 0, "a")])
def test_neighbouring_keys_are_unrelated_and_not_shifted(backend, other):
    a, b = (host(gk.random.bits(4096, rng=key)) for key in (gk.Key(7), other))
    assert np.intersect1d(a, b).size <= 2
    assert abs(np.corrcoef(a, b)[0, 1]) < SIGMAS / 64


def test_operations_with_one_key_are_independent(backend):
    n = 10_000
    draws = [
        gk.random.bits(n, rng=3),
        gk.random.uniform(size=n, rng=3),
        gk.random.integers(0, 100, n, rng=3),
        gk.random.normal(size=n, rng=3),
        gk.random.gamma(9.0, size=n, rng=3),
        gk.init.Uniform(1.0)("", np.empty(n, np.float32), rng=3),
    ]
    correlations = np.corrcoef([host(draw) for draw in draws]) - np.eye(len(draws))
    assert np.abs(correlations).max() < SIGMAS / np.sqrt(n)
