"""The self-test: each example call, and the digest that pins its result."""

import functools
import hashlib
import json
from collections.abc import Callable
from importlib import resources
from typing import Any

import numpy as np

from .. import random, to_numpy
from .._core.dtypes import BFLOAT16
from ..random._log_probs import scores_and_gradient
from . import _generator_calls
from ._example_calls import EXAMPLES, KEY, Example, signed, values

# A far offset at which every run of a kernel is whole, so that it moves in 16-byte accesses.
_ALIGNED = 2**33
# One stochastic rounding in 65,536 needs further random bits, so these also run on enough values to meet a few.
_MANY = 2**18
_ROUNDING = (
    *(f"stochastic_round {dtype}" for dtype in ("float16", "float8_e5m2", "float32", "int8")),
    *("stochastic_add", "add", "quantize", "mxfp8", "fp8", "fake mxfp8"),
    *(f"quantize_blocks {name} stochastic=True" for name in ("mxfp4 length=70", "nvfp4 length=64")),
)


def _repeated(array: np.ndarray) -> np.ndarray:
    return np.concatenate([array] * (_MANY // array.size))


def _long_rows() -> Any:
    """Rows that a GPU surveys: with no cut, greedy, with few candidates, with many, and with too many to list."""
    options: dict[str, Any] = {
        "temperature": [1, 0, 0.1, 0.1, 1, 50],
        "top_k": [0, 0, 0, 9, 700, 0],
        "top_p": [1, 1, *[0.9] * 4],
    }
    logits = values(6, 9001)
    return [random.sample_with_log_probs(logits, top_n=3, method=m, rng=KEY, **options) for m in ("cdf", "gumbel")]


def _counted_rows() -> Any:
    """Long rows of bfloat16, whose values are counted: all in range, or some tiny, too high, masked or bad."""
    logits, tokens = signed(7, 17001, dtype=BFLOAT16), np.arange(7) * 2000
    logits[1:, 300] = [0, 600, -np.inf, -np.inf, np.nan, 0]
    logits[6] /= 1024
    temperature = np.array([1, 1, 30, 1, 50, 1, 1], np.float32)
    options: dict[str, Any] = {"temperature": temperature, "check": False}
    trained = [scores_and_gradient(logits, own, values(7), **options) for own in (tokens, None)]
    return *trained, random.log_probs(logits, logits[:, :299].argmax(1), temperature=0, check=False)


def _other_paths(examples: dict[str, Example]) -> dict[str, Callable[[], Any]]:
    """Examples on other arrays or with other options, which lead the same kernels down their remaining branches."""

    def on(name: str, *arrays: np.ndarray, **options: Any) -> Callable[[], Any]:
        example = examples[name]
        return lambda: example.call(*(arrays or example.arrays), **example.options | options)

    filters: dict[str, Any] = {"top_k": 20, "top_p": 0.9}
    paths = {
        "dirichlet in one block": on("log dirichlet", values(2, 4096)),
        "dirichlet in one block, float64": on("dirichlet long", values(2, 4095, dtype=np.float64)),
        "bfloat16 logits, filtered": lambda: random.sample_logits(
            signed(20, 304, dtype=BFLOAT16), row_seeds=np.arange(20), row_steps=0, **filters
        ),
        "token with every option, and top-k": on("token with every option", top_k=200),
        "verify_draft, filtered": on("verify_draft", **filters),
        "tokens of long rows": _long_rows,
        "scores of counted rows": _counted_rows,
        "a permutation": lambda: random.multinomial(values(9000), 9000, rng=KEY),
    }
    for lower, upper in (-0.5, 0.5), (1.0, 9.0), (3.0, 3.1):
        paths[f"truncated_normal from {lower}"] = on("truncated_normal", lower=lower, upper=upper)
    for name in _ROUNDING:
        paths[f"{name}, many"] = functools.partial(examples[name].run, _repeated)
        paths[f"{name}, many aligned"] = functools.partial(examples[name].run, _repeated, offset=_ALIGNED)
    return paths


def cases() -> dict[str, Callable[[], Any]]:
    found: dict[str, Callable[[], Any]] = {example.name: example.run for example in EXAMPLES}
    for example in EXAMPLES:
        if "offset" in example.options:
            found[f"{example.name}, aligned"] = functools.partial(example.run, offset=_ALIGNED)
    return found | _other_paths({example.name: example for example in EXAMPLES}) | _generator_calls.calls()


def digest(result: Any) -> str:
    if isinstance(result, tuple | list):
        return hashlib.sha256("".join(map(digest, result)).encode()).hexdigest()[:16]
    array = to_numpy(result)
    return hashlib.sha256(str(array.shape).encode() + array.tobytes()).hexdigest()[:16]


def pinned() -> dict[str, str]:
    return json.loads(resources.files(__name__).joinpath("digests.json").read_text())
