import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpukern as gk
from gpukern.random import sample_logits
from tests.support import DATA, FLOATS, assert_frequencies, assert_same_bits, assert_share, host, reference

REAL = np.load(DATA / "distilgpt2_logits.npy")
SETTINGS = [
    {"top_k": 50, "top_p": 0.9},
    {"top_k": 5, "temperature": 3.0},
    {"top_k": 3000, "top_p": 0.95, "temperature": 1.3},
    {"top_p": 0.9},
    {"top_p": 0.99, "min_p": 0.002, "temperature": 0.8},
]


def by_sorting(logits, temperature=1.0, top_k=None, top_p=1.0, min_p=0.0):
    """The weights of the kept tokens, in float64."""
    weights = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    order = np.sort(weights)[::-1]
    order = order[order >= order[:top_k][-1]]
    cut = order[min(np.searchsorted(order.cumsum(), top_p * order.sum()), len(order) - 1)]
    return np.where(weights >= max(cut, min_p), weights, 0)


def by_transformers(logits, temperature=1.0, top_k=None, top_p=1.0, min_p=0.0):
    torch, hf = pytest.importorskip("torch"), pytest.importorskip("transformers")
    scores = hf.TemperatureLogitsWarper(temperature)(None, torch.tensor(logits[None], dtype=torch.float64))
    for warper in (hf.TopKLogitsWarper(top_k or len(logits)), hf.TopPLogitsWarper(top_p), hf.MinPLogitsWarper(min_p)):
        scores = warper(None, scores)
    return scores[0].isfinite().numpy()


@pytest.mark.frameworks
@pytest.mark.parametrize("options", SETTINGS, ids=str)
@pytest.mark.parametrize("row", [0, 1])
def test_a_sort_keeps_what_transformers_keeps(options, row):
    np.testing.assert_array_equal(by_sorting(REAL[row], **options) > 0, by_transformers(REAL[row], **options))


@pytest.mark.parametrize("options", SETTINGS, ids=str)
@pytest.mark.parametrize("row", [0, 1])
def test_the_kept_set_is_that_of_a_sort(backend, extreme_word, options, row):
    """An extreme word draws the first or the last kept token, so a token put at that end shows whether it is kept."""
    logits = REAL[row]
    kept = by_sorting(logits, **options) > 0
    order, count, end = np.argsort(-logits), kept.sum(), len(logits) - 1 if extreme_word else 0
    probes = order[[0, count // 2, count - 2, count - 1, count, count + 1, -1]]
    rolled = np.stack([np.roll(logits, end - token) for token in probes])
    np.testing.assert_array_equal(sample_logits(rolled, rng=0, **options) == end, kept[probes])


@pytest.mark.parametrize("options", [{}, *SETTINGS], ids=str)
def test_frequencies_on_real_logits(backend, options):
    # Each row costs a whole vocabulary, so this takes the likeliest tokens, in their own order.
    logits = REAL[1][np.sort(np.argsort(-REAL[1])[:300])]
    draws = sample_logits(np.broadcast_to(logits, (3000, 300)), rng=0, **options)
    assert_frequencies(draws, by_sorting(logits, **options))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_row_draws_the_same_alone_in_a_batch_and_on_the_cpu(put, dtype):
    logits = REAL[[0, 1, 1, 0, 1, 1]].astype(dtype)
    options = {
        "temperature": [0, 1, 2, 1.5, 1, 0.7],
        "top_k": [0, 50, 0, 1, 10**6, 400],
        "top_p": [1, 0.9, 0.95, 0.1, 1, 1e-9],
        "min_p": [0, 0, 1e-3, 1, 0, 0],
        "row_steps": [0, 1, 2, 3, 4, 5],
    }
    seeds = [7, 8, 2**64 - 1, 9, 10, 11]
    batch = host(sample_logits(put(logits), row_seeds=seeds, **{name: put(v) for name, v in options.items()}))
    assert batch[[0, 5]].tolist() == logits[[0, 5]].astype(float).argmax(1).tolist()
    for i, seed in enumerate(seeds):
        own = {name: values[i] for name, values in options.items()}
        assert reference(sample_logits, logits[i], row_seeds=seed, **own) == batch[i]
        assert host(sample_logits(put(logits[i]), rng=gk.Key(seed, own.pop("row_steps")), **own)) == batch[i]


def test_row_seeds(put):
    logits = put(np.zeros((3, 5000), np.float32))
    first, second, third = host(sample_logits(logits, row_seeds=put([7, 8, 7]), row_steps=put(4), offset=9))
    assert first == third == host(sample_logits(logits[0], row_seeds=[7], row_steps=4)) != second
    assert first != host(sample_logits(logits[0], row_seeds=7, row_steps=5))


@pytest.mark.parametrize("rows", [1, 3, 64])
def test_ties_at_a_cut_are_all_kept(backend, rows):
    logits = np.tile([2.0, 1, 1, 1, -0.0], (rows, 1))
    for options in ({"top_k": 2}, {"top_p": 0.5}):
        draws = [sample_logits(logits, rng=seed, **options) for seed in range(128 // rows)]
        assert set(np.concatenate(draws)) == {0, 1, 2, 3}


def test_a_long_tail_keeps_its_mass(backend, extreme_word):
    logits = np.append(np.float32(0), np.full(262_144, -20.5, np.float32))
    assert sample_logits(logits, rng=0) == (262_144 if extreme_word else 0)
    # The first token alone reaches p exactly when p is at most 1 - 3.2761e-4.
    assert sample_logits(logits, top_p=1 - 3.2764e-4, rng=0) == 0
    assert sample_logits(logits, top_p=1 - 3.2758e-4, rng=0) == (262_144 if extreme_word else 0)


@pytest.mark.parametrize("options", [{"temperature": 0}, {"top_k": 1}, {"top_k": 1, "top_p": 0.5}], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_subnormal_logits_are_told_apart(backend, options, sign):
    logits = np.stack([np.roll(np.arange(1, 301, dtype=np.uint32), 7 * row) for row in range(4)]).view(np.float32)
    logits = logits if sign > 0 else -logits
    assert sample_logits(logits, rng=0, **options).tolist() == logits.argmax(1).tolist()


@pytest.mark.parametrize("temperature", [0.3, 0.7, 1.0, 6.0])
def test_top_p_with_a_distant_tail_or_repeated_values(backend, extreme_word, temperature):
    """An extreme word draws the first or the last kept token."""
    for logits in (REAL[0], REAL[1].astype("bfloat16").astype(np.float32), np.zeros(9000, np.float32)):
        kept = np.flatnonzero(by_sorting(logits, temperature, top_p=0.9))
        assert sample_logits(logits, temperature=temperature, top_p=0.9, rng=0) == kept[-1 if extreme_word else 0]


def test_masks(backend):
    draws = sample_logits(np.tile([-np.inf, 0, -np.inf, np.log(3), -np.inf], (2000, 1)), top_k=4, rng=0)
    assert set(draws) == {1, 3}
    assert_share(draws == 3, 0.75)


@given(st.data(), st.sampled_from([32, 64]))
@pytest.mark.against_reference
def test_any_values_give_the_references_token(backend, data, width):
    values = data.draw(st.lists(st.floats(width=width), min_size=1, max_size=12))
    logits = np.resize(np.array(values, f"float{width}"), (4, data.draw(st.sampled_from([5, 300, 2500]))))
    options = {
        "temperature": np.array(data.draw(st.floats(-0.1) | st.floats(0, 3))),
        "top_k": np.array([-1, 1, 3, -2]),
        "top_p": np.array(data.draw(st.floats(0, 1.01))),
        "min_p": np.array(data.draw(st.floats(0, 1.01))),
    }
    expected = reference(sample_logits, logits, rng=0, check=False, **options)
    assert_same_bits(sample_logits(logits, rng=0, check=False, **options), expected)


@pytest.mark.parametrize(
    ("message", "bad"),
    [("got nan in row 1 at index 1", np.nan), ("got inf in row 1", np.inf), ("only -inf in row 1", -np.inf)],
)
def test_a_bad_row(backend, message, bad):
    logits, generator = np.array([[-np.inf, 0], [-np.inf, bad]]), gk.Generator(0)
    with pytest.raises(ValueError, match=message):
        sample_logits(logits, rng=generator)
    assert generator.state["step"] == 0
    assert sample_logits(logits, check=False).tolist() == [1, -1]


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("temperature must be finite and not negative, got -1", {"temperature": -1}),
        (r"top_p must be in \(0, 1\], got 0", {"top_p": 0}),
        (r"top_p must be in \(0, 1\], got 1.5 at index 1", {"top_p": [1, 1.5]}),
        ("top_k must be in .*got -2", {"top_k": -2}),
        ("top_k must be in .*got -2 at index 0, for row 0", {"top_k": np.array([-2, 1])}),
        ("min_p must be in .*got nan", {"min_p": np.nan}),
        (r"one value for each row, shape \(2,\); got \(3,\)", {"temperature": [1, 1, 1]}),
        (r"one value for each row, shape \(2,\); got \(1,\)", {"row_seeds": [1], "row_steps": 0}),
        ("row_steps needs row_seeds", {"row_steps": 1}),
        ("either rng or row_seeds", {"row_seeds": 1, "rng": 1}),
    ],
)
def test_bad_options(backend, message, options):
    with pytest.raises(ValueError, match=message):
        sample_logits(np.zeros((2, 3)), **options)


def test_options_as_lists(backend):
    assert sample_logits(np.array([[0, 1], [0, 1]]), top_k=[1, -2], check=False).tolist() == [1, -1]
    nested = sample_logits(np.zeros((1, 2, 999)), row_seeds=[[2**64 - 1, 2]], row_steps=0)
    assert nested.tolist() == [[sample_logits(np.zeros(999), rng=gk.Key(seed)) for seed in (2**64 - 1, 2)]]
