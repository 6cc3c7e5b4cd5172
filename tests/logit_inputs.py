"""Rows of logits that lead a survey down each of its paths, options for each row, and drafts."""

import itertools

import numpy as np

from gpukern.backends.plans.tuning import GPU
from gpukern.random import sample_logits
from tests.support import reference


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
