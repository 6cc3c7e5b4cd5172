"""Philox4x32-10 and the streams built on it, as in philox.cuh."""

import functools
from typing import Any

import numpy as np

from ..._core.dtypes import UINT32, UINT64, DType
from ..interface import Stream
from .backend import reference
from .chunks import read, slices

# FIXES BITS: these two.
_MULTIPLIERS = np.array([[0xD2511F53], [0xCD9E8D57]], UINT64)
_KEY_STEPS = np.array([[0x9E3779B9], [0xBB67AE85]], UINT64)
_LOW = np.uint64(0xFFFFFFFF)
_HALF = np.uint64(32)
_CALLS_AT_ONCE = 2**14
# Up to this many counters, Python's integers are sooner than sixty calls of NumPy.
_FEW_CALLS = 4


def _rounds_of_one(left: int, right: int, key0: int, key1: int) -> tuple[int, int, int, int]:
    (multiplier0,), (multiplier1,) = _MULTIPLIERS.tolist()
    (step0,), (step1,) = _KEY_STEPS.tolist()
    low = 0xFFFFFFFF
    a, b, c, d = left & low, left >> 32, right & low, right >> 32
    for _ in range(10):
        first, second = a * multiplier0, c * multiplier1
        a = (second >> 32 ^ b ^ key0) & low
        b = second & low
        c = (first >> 32 ^ d ^ key1) & low
        d = first & low
        key0, key1 = key0 + step0, key1 + step1
    return a, b, c, d


def rounds(left: Any, right: Any, keys: np.ndarray) -> np.ndarray:
    """Philox of the counters whose 64-bit halves are `left` and `right`, as uint32 of shape (n, 4).

    `keys` is uint64 of shape (2, 1) or (2, n).
    """
    n = len(left)
    if 0 < n <= _FEW_CALLS:
        fields = np.empty((4, n), UINT64)
        fields[0], fields[1], fields[2:] = left, right, keys
        return np.array([_rounds_of_one(*own) for own in fields.T.tolist()], UINT32)
    # Only the low half of each uint64 is a word of the state. Read four bytes further on, the same array
    # gives the high halves with no shift; what lands in the other half is masked off.
    even = np.empty((2, n), UINT64)
    buffers = np.empty((2, 2, n + 1), UINT64)
    products, odd = buffers
    even[0], even[1] = left & _LOW, right & _LOW
    odd[0, :n], odd[1, :n] = right >> _HALF, left >> _HALF
    even_halves = even.view(UINT32)
    for _ in range(10):
        np.multiply(even, _MULTIPLIERS, out=products[:, :n])
        np.bitwise_xor(products.view(UINT32)[::-1, 1:-1], odd.view(UINT32)[::-1, :-2], out=even_halves)
        even ^= keys
        even &= _LOW
        products, odd = odd, products
        keys = keys + _KEY_STEPS
    words = np.empty((n, 2), UINT64)
    odd <<= _HALF
    np.bitwise_or(even[0], odd[1, :n], out=words[:, 0])
    np.bitwise_or(even[1], odd[0, :n], out=words[:, 1])
    return words.view(UINT32)


@reference
def philox(out: np.ndarray, counters: np.ndarray, keys: np.ndarray) -> None:
    flat = out.reshape(-1, 4)
    for calls in slices(len(flat), _CALLS_AT_ONCE):
        halves = read(counters, out.shape, slice(4 * calls.start, 4 * calls.stop), UINT32).copy().view(UINT64)
        key = read(keys, (*out.shape[:-1], 2), slice(2 * calls.start, 2 * calls.stop), UINT64)
        flat[calls] = rounds(halves[0::2], halves[1::2], key.reshape(-1, 2).T)


def stream_keys(seeds: np.ndarray, tag: int, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Philox keys and the slots' salts of the streams with these uint64 seeds and steps."""
    identity = rounds(steps, np.uint64(tag), np.stack([seeds & _LOW, seeds >> _HALF]))
    return identity[:, :2].T.astype(UINT64), identity.view(UINT64)[:, 1]


@functools.lru_cache(maxsize=16)
def _identity(stream: Stream) -> tuple[np.ndarray, np.ndarray]:
    return stream_keys(np.array([stream.seed], UINT64), stream.tag, np.array([stream.step], UINT64))


def words_of_keys(keys: np.ndarray, salts: np.ndarray, index: np.ndarray, slot: Any) -> np.ndarray:
    """As `words`, where each position has a stream of its own, from `stream_keys`."""
    return rounds(index, slot ^ salts, keys)


def words(stream: Stream, index: np.ndarray, slot: Any) -> np.ndarray:
    """uint32 of shape (n, 4) for uint64 positions. `slot` is an int, or a uint64 for each."""
    keys, salt = _identity(stream)
    if 0 < len(index) <= _CALLS_AT_ONCE:
        return rounds(index, slot ^ salt, keys)
    slots = np.broadcast_to(slot ^ salt, index.shape)
    pieces = [rounds(index[calls], slots[calls], keys) for calls in slices(len(index), _CALLS_AT_ONCE)]
    return np.concatenate(pieces or [np.empty((0, 4), UINT32)])


def four(stream: Stream, index: np.ndarray, slot: Any, dtype: DType) -> np.ndarray:
    """Shape (n, 4): words as wide as `dtype`. Those of 64 bits take two slots."""
    if dtype.itemsize == 4:
        return words(stream, index, slot)
    # As items of 16 bytes, which NumPy copies several times faster than rows of four words.
    both = np.empty((len(index), 2), "V16")
    for half in (0, 1):
        both[:, half] = words(stream, index, 2 * slot + half).view("V16")[:, 0]
    return both.view(UINT64)


def multiply_high(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The high 64 bits of a product of uint64."""
    a_low, a_high, b_low, b_high = a & _LOW, a >> _HALF, b & _LOW, b >> _HALF
    middle = a_high * b_low + (a_low * b_low >> _HALF)
    if not b_high.any():
        return middle >> _HALF
    return a_high * b_high + (middle >> _HALF) + (a_low * b_high + (middle & _LOW) >> _HALF)
