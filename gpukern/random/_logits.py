"""Drawing tokens from logits, and their log-probabilities."""

import functools
from typing import Any, NamedTuple, Unpack

from .._core import arguments
from .._core.array_types import AnyArray, ArrayLike, IntegersLike
from .._core.dtypes import INT64, wide
from .._core.keys import Rng
from .._core.operation import Args, Op, Spec
from .._core.records import record
from .._core.shapes import rows_of
from .._core.splits import Rows
from .._interop import apply, traceable
from ..backends.interface import Array, Computer, Logits, Peaks, Stream
from . import _logit_checks as checks
from . import _logit_options as shared
from ._logit_options import DRAWING, LOGITS, PER_ROW, PER_TOKEN, SEEDS, Options

# The likeliest tokens are sorted by counting, in shared memory.
_MOST_LISTED = 1024


@record()
class Sampled(NamedTuple):
    """What `sample_with_log_probs` returns. Log-probabilities are float32, or float64 for float64 or integer logits.

    `tokens` are the draws. `raw` is each one's log-probability under the logits as given, and `kept` under the
    distribution that it was drawn from. `top_tokens` has each row's `top_n` highest logits as given, from the highest
    down and with ties in order, and `top_raw` their raw log-probabilities.

    >>> gk.random.sample_with_log_probs([0.0, 9.0, 3.0], top_k=1, top_n=2, rng=0).top_tokens.tolist()
    [1, 2]
    """

    tokens: Array  # (...)
    raw: Array  # (...)
    kept: Array  # (...)
    top_tokens: Array  # (..., top_n)
    top_raw: Array  # (..., top_n)


Sampled.__module__ = "gpukern.random"


def leading_shape(args: Args, *per_row: str) -> tuple[int, ...]:
    leading = rows_of("logits", args.logits.shape)
    shared.require_per_row(args, (*PER_ROW, *per_row), leading)
    shared.require_per_token(args, args.logits.shape[-1], leading)
    return leading


def read_logits(backend: Computer, args: Args, with_raw: bool = False) -> tuple[Logits, Peaks]:
    if args.found:
        return args.found
    logits = shared.logits_of(backend, args.logits, args)
    return logits, backend.logit_peaks(logits, with_raw)


def check_logits(backend: Computer, args: Args, with_raw: bool = False) -> tuple[Logits, Peaks]:
    logits, peaks = read_logits(backend, args, with_raw)
    checks.require_good(backend, logits, peaks, checks.option_limits(args))
    return logits, peaks


def _draw(backend: Computer, results: list[Array], args: Args, stream: Stream, first_row: Any) -> None:
    noise = shared.noise_of(args, stream, first_row)
    backend.sample_logits(results[0].reshape(-1), *read_logits(backend, args), shared.filters_of(args), noise)


_DRAWN_ROWS = Rows("logits", *PER_TOKEN, per_row=PER_ROW + SEEDS)
SAMPLE_LOGITS = Op(
    "sample_logits",
    {"logits": LOGITS} | DRAWING,
    lambda args: [Spec(leading_shape(args, *SEEDS), INT64)],
    _draw,
    _DRAWN_ROWS,
    check_logits,
    in_place=False,
)


@traceable
def sample_logits(
    logits: ArrayLike,  # (..., vocabulary)
    *,
    temperature: ArrayLike = 1.0,  # () or (...), as are the filters, the seeds, the steps and the penalties
    top_k: IntegersLike | None = None,
    top_p: ArrayLike | None = None,
    min_p: ArrayLike | None = None,
    row_seeds: IntegersLike | None = None,
    row_steps: IntegersLike | None = None,
    rng: Rng = None,
    offset: int = 0,
    out: AnyArray | None = None,
    check: bool = True,
    vocab_size: int | None = None,
    bias: ArrayLike | None = None,  # (..., vocabulary)
    bitmask: AnyArray | None = None,  # (..., ceil(vocabulary / 32))
    output_counts: IntegersLike | None = None,  # (..., vocabulary)
    prompt_mask: IntegersLike | None = None,  # (..., vocabulary)
    repetition_penalty: ArrayLike = 1.0,
    frequency_penalty: ArrayLike = 0.0,
    presence_penalty: ArrayLike = 0.0,
    order: str = "transformers",
    method: str = "cdf",
    name: str = "",
) -> Array:  # (...)
    """One int64 token for each row of `logits`, whose last axis is the vocabulary. -inf masks a token.

    Each number is a scalar or has one value for each row. `bias`, `bitmask`, `output_counts` and `prompt_mask` have
    a row for each, or one for all. With `vocab_size`, the logits beyond it are padding and are never read, and those
    arrays need cover only that much. Rows are read where they lie, at any stride, and the options apply in this order:

    1. `bias` is added. `bitmask` is int32, with bit t % 32 of word t // 32 for token t; a 0 masks it.
    2. A token in `prompt_mask`, or with `output_counts` above 0, is divided by `repetition_penalty` if it is
       positive, and else multiplied. That penalty needs one of the two.
    3. A token with a count above 0 loses `frequency_penalty` x count + `presence_penalty`. These need the counts.
    4. `temperature` divides; 0 takes the first maximum.
    5. `top_k` (0 and -1 are off); `top_p`, the smallest set of the likeliest remaining tokens whose share of the
       remaining mass reaches p; and `min_p`, relative to the likeliest token. With `order="vllm"`, `min_p` comes
       first. Ties at a cut are all kept.

    `method="cdf"` rounds each probability down by less than vocabulary x 2**-62. `method="gumbel"` adds noise of its
    own to each kept token, so a small change in the logits seldom changes the draw. Its probabilities are right to
    about 2**-32, plus a millionth of themselves.

    `row_seeds` (taken modulo 2**64) and `row_steps`, the number of tokens that each request has drawn, go together in
    place of `rng`. A row then draws what it would alone with `rng=Key(seed, step, name)`, whatever its batch or
    `offset`. An entry None is a request with no seed: it takes a fresh one on each call, as `rng=None` does, and so
    cannot be traced or captured. With `check=False` a bad row is -1.

    >>> logits = np.log([[0.5, 0.3, 0.15, 0.05]] * 1000)
    >>> sorted(set(gk.random.sample_logits(logits, top_p=0.7, row_seeds=np.arange(1000), row_steps=0).tolist()))
    [0, 1]
    >>> int(gk.random.sample_logits([2.0, 1.5, 1.8], temperature=0, bitmask=np.int32([0b011]),
    ...                             output_counts=[1, 0, 0], presence_penalty=1.0))
    1
    """
    options: Options = {
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "min_p": min_p,
        "row_seeds": row_seeds,
        "row_steps": row_steps,
        "rng": rng,
        "offset": offset,
        "check": check,
        "vocab_size": vocab_size,
        "bias": bias,
        "bitmask": bitmask,
        "output_counts": output_counts,
        "prompt_mask": prompt_mask,
        "repetition_penalty": repetition_penalty,
        "frequency_penalty": frequency_penalty,
        "presence_penalty": presence_penalty,
        "order": order,
        "method": method,
        "name": name,
    }
    arrays, static, call = shared.drawing(options, "sample_logits", logits)
    return apply(SAMPLE_LOGITS, {"logits": logits} | arrays, static, out=out, **call)[0]


def _infer_with_log_probs(args: Args) -> list[Spec]:
    rows = leading_shape(args, *SEEDS)
    real = wide(args.logits.dtype)
    length = shared.vocabulary(args, args.logits)
    if args.top_n > length:
        raise ValueError(f"top_n must be at most the {length} tokens, got {args.top_n}")
    listed = (*rows, args.top_n)
    return [Spec(rows, INT64), Spec(rows, real), Spec(rows, real), Spec(listed, INT64), Spec(listed, real)]


def _draw_with_log_probs(backend: Computer, results: list[Array], args: Args, stream: Stream, first_row: Any) -> None:
    rows, noise = results[0].size, shared.noise_of(args, stream, first_row)
    flat = [result.reshape(rows) for result in results[:3]] + [top.reshape(rows, args.top_n) for top in results[3:]]
    backend.sample_with_log_probs(flat, *read_logits(backend, args, with_raw=True), shared.filters_of(args), noise)


SAMPLE_WITH_LOG_PROBS = Op(
    "sample_with_log_probs",
    {"logits": LOGITS} | DRAWING,
    _infer_with_log_probs,
    _draw_with_log_probs,
    _DRAWN_ROWS,
    functools.partial(check_logits, with_raw=True),
)


@traceable
def sample_with_log_probs(
    logits: ArrayLike,  # (..., vocabulary)
    *,
    top_n: int = 0,
    **options: Unpack[Options],
) -> Sampled:
    """The tokens of `sample_logits` with these `options`, their log-probabilities, and the `top_n` likeliest tokens.

    `top_n` is at most 1,024. With `check=False` a bad row has -1 and NaN. Where `bitmask` hides the only bad logit,
    the token and `kept` are still right, and only the raw results are -1 and NaN.

    >>> sampled = gk.random.sample_with_log_probs(np.log([0.6, 0.2, 0.1, 0.1]), top_k=2, rng=0)
    >>> int(sampled.tokens), np.exp([sampled.raw, sampled.kept]).round(2).tolist()
    (0, [0.6, 0.75])
    """
    shared.require_known("sample_with_log_probs", options)
    arrays, static, call = shared.drawing(options, "sample_logits", logits)
    static["top_n"] = arguments.integer("top_n", top_n, 0, _MOST_LISTED)
    return Sampled(*apply(SAMPLE_WITH_LOG_PROBS, {"logits": logits} | arrays, static, **call))
