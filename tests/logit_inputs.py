"""Awkward rows of logits, options for each row, drafts, and a comparison of scores."""

import itertools

import numpy as np

from gpukern._core.dtypes import wide
from gpukern.backends.plans.tuning import GPU
from gpukern.random import entropy, log_probs, sample_logits
from gpukern.random._log_probs import scores_and_gradient
from tests.support import assert_same_bits, reference


def sampled(length):
    """Where logits_survey.cu looks to guess a row's cut."""
    threads, run = GPU["WIDE_BLOCK"], GPU["LOGITS_TILE"] // GPU["WARP"]
    return np.isin(np.arange(length) // run, length // run * np.arange(threads) // threads)


def awkward_rows(length):
    rng = np.random.default_rng(length)
    normal, token = rng.standard_normal(length), np.arange(length)
    return {
        "ordinary": 3 * normal,
        "likeliest first": np.sort(2 * normal)[::-1],
        "likeliest last": np.where(token == length - 1, 9, normal),
        "all equal": np.zeros(length),
        "zeros of both signs": np.where(token % 50, -1 - np.abs(normal), np.copysign(0, normal)),
        "masses of ties": np.round(2 * normal),
        "flat": normal,
        "flat but for tokens that hide behind a peak": np.where(~sampled(length) & (token < 250), 4.5, normal),
        "too flat to list": normal / 1000,
        "subnormal": rng.integers(-3000, 3000, length) * 2.0**-149,
        "huge": normal.clip(-3, 3) * 1e38,
        "mostly masked": np.where(token % 401 == 7, normal, -np.inf),
        "masked by a number": np.where(token % 401 == 7, normal, -1e4),
        "a tail that the sample misses": np.where(token == 99, 0, np.where(sampled(length), -40, normal / 20 - 10.1)),
        "a head that the sample overrates": np.where(sampled(length) & (token % 4 == 0), 8, 0) + normal,
        "a NaN": np.where(token == length - 2, np.nan, normal),
        "a negative NaN": np.where(token == 300, -np.nan, normal),
        "all masked": np.full(length, -np.inf),
    }


# temperature, top_k, top_p, min_p
SETTINGS = [
    (1, 0, 1, 0),
    (0, 5, 0.5, 0),
    (1, 0, 0.9, 0),
    (0.8, 10, 0.9, 0),
    (1.5, 900, 0.95, 0.001),
    (0.7, 0, 0.99, 0.002),
    (1, 0, 1, 0.05),
    (1, -2, 1, 0),
]


def every_pair(length, dtype, step=1):
    """Each awkward row under each setting, or every `step`-th of those pairs: the logits, and their options."""
    pairs = list(itertools.product(awkward_rows(length).values(), SETTINGS))[::step]
    temperature, top_k, top_p, min_p = np.array([setting for _, setting in pairs]).T
    with np.errstate(over="ignore"):
        logits = np.array([row for row, _ in pairs]).astype(dtype)
    return logits, {"temperature": temperature, "top_k": top_k.astype(int), "top_p": top_p, "min_p": min_p}


def adjustments(rows, length):
    rng = np.random.default_rng(rows)
    return {
        "bias": rng.standard_normal(length, np.float32) / 8,
        "bitmask": rng.integers(-(2**31), 2**31, (rows, (length + 31) // 32), np.int32),
        "output_counts": rng.poisson(0.05, (rows, length)),
        "prompt_mask": rng.random((rows, length)) < 0.03,
        "repetition_penalty": rng.uniform(1, 2, rows),
        "frequency_penalty": 0.3,
        "presence_penalty": -0.2,
    }


def drawn_drafts(logits, output_counts, **options):
    """Tokens that a draft model could have given. An option with an axis for the places has one too many."""
    counts, tokens = output_counts.copy(), []
    for place in range(logits.shape[1]):
        by_place = {name: 3 if name in ("bias", "bitmask", "prompt_mask") else 2 for name in options}
        own = {name: value[:, place] if np.ndim(value) == by_place[name] else value for name, value in options.items()}
        tokens.append(reference(sample_logits, logits[:, place], output_counts=counts, rng=place, **own))
        counts[np.arange(len(counts)), tokens[-1]] += 1
    return np.stack(tokens, 1)


def rows_to_count(length):
    """Rows of bfloat16 with values on both sides of each limit of scores_counts.cuh, and their temperatures."""
    normal, is_odd = np.random.default_rng(length).standard_normal(length), np.arange(length) % 97 == 5
    ends = [0, 2.0**-24, 2.0**-23, 2.0**-22, 508, 510, 512, np.inf, np.nan]
    rows = [np.where(is_odd, sign * end, 3 * normal) for end in ends for sign in (1, -1)]
    rows += [np.where(is_odd, 2.0**-23 * normal, 2.0**-20 * normal), normal - 509, normal - 2000, 100 * normal]
    temperature = np.repeat([1, 200], len(rows)).astype(np.float32)
    temperature[len(ends) * 2] = 2.0**-22
    return np.array(rows * 2).astype("bfloat16"), temperature


def assert_scores_as_reference(logits, **options):
    """Both scores, with and without their gradient. Some tokens are unlikely or ignored, and some cotangents odd."""
    options |= {"check": False}
    tokens = reference(sample_logits, logits, rng=0, **options)
    tokens.flat[1::5], tokens.flat[4::9] = 17, -100
    cotangents = np.resize([1.5, -0.3, 1e-36, 7, 0, 1, -2, 1e-3, np.inf, 1, 3], tokens.shape).astype(wide(logits.dtype))

    def results():
        trained = [scores_and_gradient(logits, own, cotangents, ignore_index=-100, **options) for own in (tokens, None)]
        return *trained[0], *trained[1], log_probs(logits, tokens, **options), entropy(logits, **options)

    assert_same_bits(results(), reference(results))
