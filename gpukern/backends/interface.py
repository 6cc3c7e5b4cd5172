"""What a backend implements. Arguments arrive checked, and arrays C-contiguous and in its own memory."""

from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from .._dtypes import DType

# A NumPy array or a device array.
Array: TypeAlias = Any
# A Python number, or an array that broadcasts against the result.
Operand: TypeAlias = Any
LawName: TypeAlias = Literal[
    "RawBits", "Integers", "ClosedIntegers", "Uniform", "Normal", "TruncatedNormal", "Gamma", "LogGamma", "Beta"
]
Cost: TypeAlias = Literal["mse", "entropy"] | None

# An exact sum is SUM_WORDS int64: word j counts units of 2**(16 j - 1074), and the last counts the
# values that were not finite.
SUM_WORDS = 133


class Stream(NamedTuple):
    seed: int
    tag: int
    step: Any  # an int, or a 0-d array in the backend's memory


class Shard(NamedTuple):
    """A shard that is not contiguous in the whole, as access.cuh describes it."""

    first: int
    width: int
    spans: tuple[tuple[int, int], ...]


# Where a shard lies in the whole. An int is the first position of a contiguous one.
Origin: TypeAlias = int | Shard


class Codes(NamedTuple):
    """What `quantize` rounds to: a float8 `dtype`, or the integers from `low` to `high` held in `dtype`."""

    dtype: DType
    low: int = 0
    high: int = 0


class BlockFormat(NamedTuple):
    size: int
    element: DType
    scale: DType


class Law(NamedTuple):
    """An element-wise distribution, with results of `dtype` computed in `precision`."""

    name: LawName
    parameters: tuple[Operand, ...]
    dtype: DType
    precision: DType


class Tally(NamedTuple):
    """The state of a streaming histogram, as tally.cuh describes it. Parts of one have a leading axis more."""

    counts: Array  # (channels, bins + 2): the bins, the zeros and the skipped values
    extremes: Array  # (channels, 2) float64: the least and the greatest value


class Sampling(NamedTuple):
    """The options of `sample_logits`: numbers, or one value for each row. With no seeds the stream serves."""

    temperature: Operand
    top_k: Operand
    top_p: Operand
    min_p: Operand
    seeds: Operand | None
    steps: Operand


class Memory(Protocol):
    """The arrays of one device."""

    place: str

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array: ...
    def zeros(self, shape: tuple[int, ...], dtype: DType) -> Array: ...
    def upload(self, array: np.ndarray) -> Array: ...
    def download(self, array: Array) -> np.ndarray: ...
    def address(self, array: Array) -> int: ...
    def capturing(self) -> bool: ...

    def is_dense(self, array: Array) -> bool:
        """Whether the array is C-contiguous, aligned to its elements and in native byte order."""

    def dense(self, array: Array) -> Array:
        """The array itself if it is dense, or else a dense copy."""

    def assign(self, target: Array, source: Array) -> None:
        """Copies a dense `source` bit for bit into a `target` of any layout, broadcasting it."""

    def orthonormal(self, matrix: Array, gain: float, dtype: DType) -> Array:
        """`qr.orthonormal` with this memory's array library."""


class Backend(Protocol):
    """`origin` and `first_row` say where the shard starts in the whole. Bad data never raises here."""

    @property
    def name(self) -> str: ...
    @property
    def memory(self) -> Memory: ...

    def find_outside(self, values: Array, low: float, high: float, /) -> int | None:
        """The first flat position whose value is not in [low, high]."""

    def count_positive(self, weights: Array, /) -> Array:
        """For each row, its positive weights as int64; negative if one is negative, NaN or infinite."""

    def find_invalid(self, law: Law, shape: tuple[int, ...], /) -> int | None:
        """The first flat position of a result of `shape` whose parameters the law refuses."""

    def philox(self, out: Array, counters: Array, keys: Array, /) -> None: ...
    def sample(self, out: Array, law: Law, stream: Stream, origin: Origin, /) -> None: ...
    def fill(self, out: Array, value: np.ndarray, /) -> None: ...
    def bilinear(self, out: Array, height: int, width: int, origin: Origin, /) -> None: ...

    def dirichlet(
        self, out: Array, alpha: Array, precision: DType, log: bool, stream: Stream, first_row: int, /
    ) -> None:
        """Both arrays are 2-D; the rows of `alpha` repeat."""

    def draw_with_replacement(self, out: Array, weights: Array, stream: Stream, first_row: int, /) -> None: ...
    def draw_without_replacement(self, out: Array, weights: Array, stream: Stream, first_row: int, /) -> None: ...

    def prepare_draws(self, weights: Array, /) -> Any:
        """Tables that share no memory with `weights`."""

    def draw_prepared(self, out: Array, tables: Any, stream: Stream, first_row: int, first_draw: int, /) -> None: ...

    def logit_peaks(self, logits: Array, /) -> Array:
        """The maxima of each row, or of pieces of it, in a form of the backend's own."""

    def find_bad_row(self, peaks: Array, /) -> int | None:
        """The first row whose maximum is not finite."""

    def sample_logits(
        self, out: Array, logits: Array, peaks: Array, options: Sampling, stream: Stream, first_row: int, /
    ) -> None: ...

    def stochastic_round(
        self, out: Array, x: Array, target: DType, saturate: bool, stream: Stream, origin: Origin, /
    ) -> None:
        """`out` has the item size of `target`, and gets its bits."""

    def stochastic_add(
        self, out: Array, x: Array, update: Operand, alpha: Operand, beta: Operand, stream: Stream, origin: Origin, /
    ) -> None: ...

    def quantize(
        self,
        out: Array,
        x: Array,
        scale: Operand,
        zero: Operand,
        codes: Codes,
        stream: Stream | None,
        origin: Origin,
        /,
    ) -> None:
        """With no stream it rounds to nearest. Float8 codes are uint8, here and below."""

    def dequantize(self, out: Array, codes: Array, scale: Operand, zero: Operand, dtype: DType, /) -> None: ...

    def quantize_blocks(
        self,
        codes: Array,
        scales: Array,
        x: Array,
        format: BlockFormat,
        global_scale: Operand | None,
        stream: Stream | None,
        origin: Origin,
        /,
    ) -> Array | None:
        """`origin` counts padded positions. Returns the global scale, if the format has one."""

    def dequantize_blocks(
        self, out: Array, codes: Array, scales: Array, format: BlockFormat, global_scale: Operand, /
    ) -> None: ...

    def histogram(self, x: Array, bins: int, low: float, high: float, /) -> tuple[Array, Array]: ...

    def entropy_search(self, counts: Array, edges: Array, levels: int, curve: bool, /) -> tuple[Array, Array]:
        """Thresholds and divergences of 2-D `counts`: of every candidate with `curve`, else of the best.

        `edges` has one row or one for each histogram. A bad histogram gives NaN.
        """

    def tally(self, x: Array, bins: int, /) -> Tally:
        """Parts that together count x[outer, channels, inner], which is not empty."""

    def merge_tallies(self, tally: Tally | None, parts: Tally, /) -> Tally:
        """Adds the parts to `tally` in place, or to a new one."""

    def thresholds(self, tally: Tally, cost: Cost, steps: int, share: float, /) -> Array:
        """For each channel, the first bin edge of least cost among those that clip at most `share`."""

    def gradient_maxima(self, gradients: Array, hessians: Array, /) -> Array:
        """Three float64: the largest valid |gradient| and hessian, and 1 if any value is not valid."""

    def discretize(
        self,
        packed: Array,
        gradients: Array,
        hessians: Array,
        maxima: tuple[Operand, Operand],
        bins: int,
        constant_hessian: bool,
        stream: Stream | None,
        origin: Origin,
        /,
    ) -> Array:
        """Returns both scales. With no stream it rounds to nearest."""

    def histogram_bits(self, out: Array, rows: Array, bins: int, /) -> None: ...

    def feature_histograms(
        self, sums: Array, binned: Array, packed: Array, rows: Array | None, levels: int, /
    ) -> Array:
        """Adds to sums[features, bins, 2]. Returns a 0-d array that is not 0 if anything was out of range."""

    def accumulate_leaves(self, sums: Array, gradients: Array, hessians: Array, leaf_index: Array, /) -> Array:
        """Adds to sums[leaves, 2, SUM_WORDS]. Returns a 0-d array that is not 0 if any row was bad."""

    def add_sums(self, sums: Array, other: Array, /) -> None: ...

    def finish_leaves(self, sums: Array, l1: float, l2: float, max_delta_step: float, /) -> Array:
        """float64 of shape (3, leaves): gradient sums, hessian sums and outputs."""
