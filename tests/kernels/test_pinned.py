import pytest

import gpukern as gk
from gpukern import _selftest
from gpukern.backends.plans import sources
from tests import emulator

CASES = _selftest.cases()


@pytest.mark.parametrize("case", CASES)
def test_the_stream_is_the_pinned_one(backend, case):
    assert _selftest.digest(CASES[case]()) == _selftest.pinned()[case]


def test_no_pinned_case_was_dropped():
    assert CASES.keys() == _selftest.pinned().keys()


@pytest.mark.kernels
@pytest.mark.parametrize("example", ["uniform float32", "normal float32", "gamma", "round to bfloat16"])
def test_the_self_test_sees_a_fault_in_the_wide_store(example, monkeypatch):
    def with_swapped_words(module):
        sound, store = sources.source(module), "memcpy(words, &run, sizeof run);"
        assert store in sound
        return sound.replace(store, store + "const u32 first = words[0]; words[0] = words[1], words[1] = first;")

    monkeypatch.setattr(emulator, "_source", with_swapped_words)
    with gk.use_backend("emulated"):
        assert _selftest.digest(CASES[f"{example}, aligned"]()) != _selftest.pinned()[f"{example}, aligned"]
