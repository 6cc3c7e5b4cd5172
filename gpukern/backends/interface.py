"""What a backend implements. Arguments arrive checked, and arrays C-contiguous and in its own memory."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from .._core.dtypes import DType
from .._core.shards import Origin as Origin
from .._core.shards import Shard as Shard

# A NumPy array, a device array, or a plan's stand-in for one. A public function's result is of its caller's library.
Array: TypeAlias = Any
# A number, or an array that broadcasts against the result.
Operand: TypeAlias = Any
LawName: TypeAlias = Literal[
    "RawBits",
    "Integers",
    "ClosedIntegers",
    "Uniform",
    "Normal",
    "Exponential",
    "TruncatedNormal",
    "Gamma",
    "LogGamma",
    "Beta",
]
Cost: TypeAlias = Literal["mse", "entropy"] | None

# An exact sum is SUM_WORDS int64: word j counts units of 2**(16 j - 1074), and the last counts the
# values that were not finite.
SUM_WORDS = 133
# The largest mean of a Poisson count, which leaves every draw room in an int64.
LARGEST_MEAN = 9e18
# The numbers that a row's score keeps for its gradient: the Softmax of scores.cuh.
SOFTMAX_FIELDS = 6
NO_UPLOAD_IN_A_GRAPH = "a list or a host array cannot be used during graph capture: pass a device array"
NO_WAIT_IN_A_GRAPH = "data cannot be checked during graph capture: pass check=False"


class Stream(NamedTuple):
    seed: int
    tag: int
    step: Any  # an int, or a 0-d array in the backend's memory


class Codes(NamedTuple):
    """What `quantize` rounds to: a float8 `dtype`, or the integers from `low` to `high` held in `dtype`."""

    dtype: DType
    low: int = 0
    high: int = 0


class BlockFormat(NamedTuple):
    """A scale serves `size` values along `axis`, in each of `rows` neighbouring lines. See blocks.cuh."""

    size: int
    element: DType
    scale: DType
    rows: int = 1
    axis: int = -1
    # The two fields below matter only to quantizing. None is "floor", or "rceil" when the rounding is stochastic.
    scale_rounding: str | None = None
    # Bit i is set where sign i of the Hadamard rotation is -1. None is no rotation.
    hadamard: int | None = None


class AdamwOptions(NamedTuple):
    """The options of one parameter. `step` and `lr` are numbers or 0-d arrays."""

    step: Operand
    lr: Operand
    beta1: float
    beta2: float
    eps: float
    weight_decay: float
    # -1 to maximize.
    sign: float
    seed: int


class Trained(NamedTuple):
    """A parameter for `adamw_step`. With scales, its moments are mxfp8 codes, and `origin` counts padded positions."""

    place: int  # in the caller's lists
    origin: Origin
    options: AdamwOptions
    param: Array
    grad: Array
    exp_avg: Array
    exp_avg_sq: Array
    exp_avg_scales: Array | None = None
    exp_avg_sq_scales: Array | None = None


class Addition(NamedTuple):
    """One entry of `add_lists`: out = beta * x + alpha * update. With no x, out is the update alone, rounded."""

    out: Array
    x: Array | None
    update: Array
    # Its noise takes this slot of the stream, and the next.
    slot: int
    origin: Origin


class Tables(NamedTuple):
    """Rows of weights, prepared for draws as categorical.cu describes. Any backend can draw from another's."""

    guides: Array  # (rows, tiles, width / 2) int32
    tile_sums: Array  # (rows, tiles) int64
    running: Array  # (rows, tiles, width) int64
    masses: Array  # (rows, tiles, 2) int64


class Law(NamedTuple):
    """An element-wise distribution, with results of `dtype` computed in `precision`."""

    name: LawName
    parameters: tuple[Operand, ...]
    dtype: DType
    precision: DType


class Tally(NamedTuple):
    """The state of a streaming histogram, as tally.cuh describes it. Parts of one have a leading axis more."""

    counts: Array  # (channels, width): the fine bins, the bins, the zeros and the skipped values
    extremes: Array  # (channels, 2) float64: the least and the greatest value


class Logits(NamedTuple):
    """Rows of logits, and what adjusts them as they are read.

    Each array has a dense last axis, and any strides before it. Its other axes broadcast to those of `values`, and so
    do the penalties and the arrays of `Filters` and `RowNoise`. The last of those axes may be longer than needed.
    """

    values: Array
    bias: Array | None = None
    bitmask: Array | None = None
    output_counts: Array | None = None
    prompt_mask: Array | None = None
    repetition_penalty: Operand = 1.0
    frequency_penalty: Operand = 0.0
    presence_penalty: Operand = 0.0
    # (groups, places or one fewer): each of these tokens counts as output at the later places of its group.
    drafts: Array | None = None

    @property
    def is_adjusted(self) -> bool:
        has_no_array = self.bias is self.bitmask is self.output_counts is self.prompt_mask is None
        # A penalty with no token to fall on must still be checked, if it is an array.
        penalties = self.repetition_penalty, self.frequency_penalty, self.presence_penalty
        are_numbers = not any(hasattr(penalty, "shape") for penalty in penalties)
        return not (has_no_array and are_numbers)


class Filters(NamedTuple):
    temperature: Operand
    top_k: Operand
    top_p: Operand
    min_p: Operand
    min_p_first: bool
    # False if top-k and top-p are known to be off.
    may_cut: bool = True


class Peaks(NamedTuple):
    """The maxima of each row of logits, or of pieces of it, in a form of the backend's own."""

    adjusted: Array
    # The maxima of the logits as given. None unless they were asked for, and may differ from the adjusted ones.
    raw: Array | None = None
    # For the backend's later steps.
    scratch: Array | None = None


# The token that pads a request with fewer drafts than the others.
NO_DRAFT = -1


class Scored(NamedTuple):
    """What a row of logits is scored by: the log-probability of its token, or with no `tokens` its entropy."""

    tokens: Operand | None = None
    # A row with this token scores 0, and has no gradient.
    ignored: int | None = None
    # The call is refused at the first score that is NaN or below this, so a backend may leave the later ones out.
    least_allowed: float | None = None


class WeighedDraft(NamedTuple):
    logits: Logits
    # The float64 probability of each drafted token, which is NaN for a bad row or token, and 1 for NO_DRAFT.
    probabilities: Array
    # What else the backend keeps of each row.
    summaries: Array


class RowNoise(NamedTuple):
    """How rows draw. With no `seeds`, each takes its place in `stream`, from `first_row` on."""

    stream: Stream
    first_row: int
    seeds: Operand | None
    steps: Operand
    gumbel: bool


class KernelParameter(NamedTuple):
    name: str
    dtype: DType
    is_raw: bool
    is_output: bool


@dataclasses.dataclass(frozen=True)
class Body:
    """A user's kernel. In its C++ `text` each name has the prefix `user_`, and each `rng` is site0, site1 and so on."""

    # What a compiler's messages call the text.
    FILE: ClassVar[str] = "your_operation"

    name: str
    text: str
    parameters: tuple[KernelParameter, ...]
    # Each letter that stands for a type.
    placeholders: tuple[tuple[str, DType], ...]
    draw_sites: int
    has_loop: bool


class Workspace(Protocol):
    """What an operation may do with arrays itself."""

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array: ...
    def zeros(self, shape: tuple[int, ...], dtype: DType) -> Array: ...

    def is_aligned(self, array: Array) -> bool:
        """Whether each element is at a multiple of its size, and in native byte order."""

    def is_dense(self, array: Array) -> bool:
        """Whether the array is aligned and C-contiguous."""

    def dense(self, array: Array) -> Array:
        """The array itself if it is dense, or else a dense copy."""

    def assign(self, target: Array, source: Array) -> None:
        """Copies `source` bit for bit into a `target` of any layout, broadcasting it."""


class Memory(Protocol):
    """The real arrays of one device."""

    place: str

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array: ...
    def upload(self, array: np.ndarray) -> Array: ...
    def download(self, array: Array) -> np.ndarray: ...
    def address(self, array: Array) -> int: ...
    def assign(self, target: Array, source: Array) -> None: ...

    def view(self, address: int, shape: tuple[int, ...], dtype: DType, strides: tuple[int, ...] | None) -> Array:
        """An array over memory that it does not keep alive. `strides` count bytes."""

    def orthonormal(self, matrix: Array, gain: float, dtype: DType) -> Array:
        """`qr.orthonormal` with this memory's array library."""


# A .cu file's name, and the macros that specialize it.
Module: TypeAlias = tuple[str, tuple[tuple[str, DType | str | int], ...]]


class Launch(NamedTuple):
    module: Module
    kernel: str
    blocks: int
    threads: int
    shared_bytes: int
    # About how much memory it touches, from which a CPU judges how many threads are worth starting.
    bytes_reached: int


class Runtime(Protocol):
    """Runs kernels on one device. A `stream` is a CuPy stream on a GPU, and None elsewhere."""

    # The most that a kernel's arguments may take.
    parameter_bytes: int

    @property
    def multiprocessors(self) -> int: ...

    def launcher(self, launch: Launch, formats: Sequence[str]) -> Callable[..., None]:
        """start(grid, block, args, shared_bytes, stream), as in CuPy. `formats` has that of `struct` for each arg."""

    def struct_of(self, words: int) -> Callable[[bytes], Any]:
        """Makes an argument of a struct's bytes."""

    def zero(self, address: int, size: int, stream: Any) -> None: ...
    def copy(self, target: int, source: int, size: int, stream: Any) -> None: ...
    def capturing(self, stream: Any) -> bool: ...

    def read_word(self, address: int, stream: Any) -> int:
        """This waits for the stream."""

    def send(self, target: int, data: bytes, stream: Any) -> None:
        """Queues a copy from the host."""

    def current_stream(self) -> Any:
        """The current stream of the device's own array library."""

    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], Array]:
        """Makes such an array each time that it is called, while this is the current device."""

    def is_current(self) -> bool:
        """Whether this thread's launches go to this device."""

    def using(self, stream: Any) -> AbstractContextManager[Memory]:
        """Within it, this is the current device, and its array library works on `stream` unless that is None."""


class Backend:
    """Where calls run, and the memory that their arrays lie in."""

    name: str
    memory: Memory
    # None for the reference, which runs no kernels.
    runtime: Runtime | None = None
    # The integers of tuning.cuh, as its kernels see them.
    tuned: dict[str, int]

    def array_module(self) -> ModuleType:
        """The library whose arrays lie in `memory`."""
        return np


class Computer:
    """What an operation's `check` and `run` are given: the reference, or a `Device` that records launches.

    It has a method for each function that is marked `@reference` in numpy/ and `@plan` in plans/. `origin` and
    `first_row` say where a shard starts in the whole. Bad data never raises in a method.
    """

    memory: Workspace

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...
