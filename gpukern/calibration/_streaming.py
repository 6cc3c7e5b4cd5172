"""The streaming calibrator."""

import zipfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .. import _old_pickles
from .._core import arguments
from .._core.array_types import ArrayLike, ProcessGroup
from .._core.files import PathName, reading, staged
from .._interop import (
    apply,
    beside,
    in_library,
    is_array,
    is_capturing,
    listed,
    outside_graphs,
    require_readable,
    spec_of,
    to_host,
)
from .._interop.groups import add_up, default_group, gather
from .._interop.stored import State, restored_values, stored_values
from ..backends import HOST
from ..backends.binning import RowLayout, bin_exponents, empty_tally, peaks_of
from ..backends.interface import Array, Cost, Tally
from . import _storage as storage
from ._extremes import by_channel, optional_axis
from ._search import bin_count, search_of
from ._tallies import ADD_IN_PLACE, ADD_TO_TALLY, THRESHOLDS


class Histogram:
    """Counts magnitudes in one pass, in fixed memory and with no range given in advance.

    `bins`, a power of two from 16 to 65,536, cut the magnitudes up to the least power of two above the largest.
    When that grows, bins merge in pairs, so any order, split or merge of the same values gives an equal (`==`)
    histogram. The first bins are also counted in finer ones, which keep a threshold within 3% though an outlier
    is 10**11 times as large; under 4,096 `bins`, the 3% grows in proportion.

    Exact zeros are counted apart and move no threshold. NaN and inf are errors, or with `nonfinite="skip"` are
    counted apart. `axis` keeps a histogram for each channel.

    The counts live with the latest batch, on its device. The properties copy to the host, and have one value
    for each channel if there is an `axis`. It pickles. Give each thread its own, and merge them.

    >>> h = gk.calibration.Histogram().update([0.0, 0.5, -3.0]).update([[1.0], [100.0]])
    >>> int(h.count), float(h.min), float(h.threshold("max")), float(h.threshold(percentile=75))
    (5, -3.0, 100.0, 3.03125)
    """

    def __init__(self, axis: int | None = None, bins: int = 4096, nonfinite: str = "raise") -> None:
        self._axis, self._bins = optional_axis(axis), bin_count(bins)
        self._nonfinite = arguments.choice("nonfinite", nonfinite, ("raise", "skip"))
        # No channel exists until the first value.
        self._tally = empty_tally(0, self._bins)
        self._is_in_graph = False
        # True for one that lives within a call, which the replays of a graph repeat whole.
        self._is_temporary = False

    @outside_graphs
    def update(self, x: ArrayLike, *, check: bool = True) -> "Histogram":
        """Counts a batch of any shape, and returns this histogram. A refused or interrupted batch leaves it
        unchanged. With `check=False`, NaN and inf are skipped."""
        check = arguments.flag("check", check)
        require_readable("x", x)
        is_located = is_array(x)
        x = x if is_array(x) else listed("x", x)
        shape = spec_of("x", x).shape
        if self._axis is not None:
            self._require_channels(f"x of shape {shape}", by_channel(shape, self._axis)[1])
        if 0 not in shape:
            return self._add({"x": x}, x if is_located else None, check)
        if is_located and not self._channels:
            # A rank with no rows still gets its threshold as its own kind of array.
            self._tally = Tally(*(beside(array, x) for array in self._tally))
        return self

    @outside_graphs
    def merge(self, other: "Histogram") -> "Histogram":
        """Adds the values of another histogram, which may be on another device. Returns this one."""
        if not isinstance(other, Histogram):
            raise TypeError(f"other must be a Histogram, got {arguments.describe(other)}")
        # A negative axis may be the same as a positive one.
        mine, theirs = self._axis, other._axis
        same_axis = mine == theirs or (mine is not None and theirs is not None and (mine < 0) != (theirs < 0))
        if other._bins != self._bins or not same_axis:
            raise ValueError(f"other must have bins={self._bins} and axis={self._axis}, got {other!r}")
        if not other._channels:
            return self
        self._require_channels("other", other._channels)
        like = (self if self._channels else other)._tally.counts
        more = {f"more_{name}": beside(array, like) for name, array in other._tally._asdict().items()}
        return self._add(more, like, False)

    @outside_graphs
    def all_reduce(self, group: ProcessGroup | None = None) -> "Histogram":
        """Merges the histograms of all ranks of a torch.distributed `group`, by default the world, into each of
        them. Returns this one. Every rank must call it, even one that has seen no values."""
        group = default_group() if group is None else group
        own = self._download()
        settings = {"bins": self._bins, "axis": self._axis}
        extremes = [theirs for theirs in gather(group, settings, own.extremes) if theirs.size]
        if len(channels := sorted({len(theirs) for theirs in extremes})) > 1:
            raise ValueError(f"every rank must have the same number of channels, got {channels}")
        if not extremes:
            return self
        # Once each rank has folded its bins to the widest range, the counts simply add.
        total = empty_tally(channels[0], self._bins)
        total.extremes[:, 0], total.extremes[:, 1] = np.min(extremes, 0)[:, 0], np.max(extremes, 0)[:, 1]
        if self._channels:
            total = HOST.merge_tallies(total, Tally(own.counts[None], own.extremes[None]))
        counts = add_up(group, total.counts)
        self._tally = Tally(*(in_library(array, self._tally.counts, exact=True) for array in (counts, total.extremes)))
        return self

    @classmethod
    def stack(cls, histograms: Iterable["Histogram"]) -> "Histogram":
        """One histogram on the host whose channels are those given, so that one search serves them all."""
        given = list(histograms)
        if not given or not all(isinstance(h, Histogram) and h._bins == given[0]._bins for h in given):
            raise ValueError(
                f"histograms must be one or more Histograms with equal bins, got {arguments.describe(given)}"
            )
        result = cls(0, given[0]._bins, given[0]._nonfinite)
        result._tally = Tally(*(np.concatenate([h._read(field) for h in given]) for field in Tally._fields))
        return result

    @outside_graphs
    def threshold(
        self,
        method: str = "percentile",
        *,
        bits: int = 8,
        percentile: float = 99.999,
        max_clipped: float = 1e-5,
        check: bool = True,
    ) -> Array:  # (), or (channels,) with an axis
        """The float64 magnitude at which to clip, for signed codes of `bits` bits: a bin's edge, or the largest
        magnitude if that is less. All zeros give 0, and a channel whose values were all skipped NaN.

        `"max"` clips nothing. `"percentile"` keeps that share of the non-zero values. `"mse"` minimizes the
        squared error of the bins' centres. `"entropy"` is `entropy_threshold` on the mirrored bins, among the
        edges that clip at most the share `max_clipped`. The last two need `bins` >= 2**`bits`. A threshold that
        lies below even the fine bins is an error, or NaN with `check=False` and in a CUDA graph.
        """
        search = self._search(method, bits, percentile, max_clipped)
        if not self._channels:
            raise ValueError("there are no values to calibrate on")
        is_captured = is_capturing(self._tally.counts)
        self._is_in_graph |= is_captured
        check = arguments.flag("check", check) and not is_captured
        return apply(THRESHOLDS, self._tally._asdict(), {"search": search, "one": self._axis is None}, check=check)[0]

    def _search(
        self, method: str, bits: int = 8, percentile: float = 99.999, max_clipped: float = 1e-5
    ) -> tuple[Cost, int, float]:
        return search_of(self._bins, method, bits, percentile, max_clipped)

    @property
    def count(self) -> Any:
        """How many values were counted, zeros included."""
        return self._by_channel(self._read("counts", slice(self._layout.fine, -1)).sum(1))

    @property
    def zeros(self) -> Any:
        """How many were exactly zero."""
        return self._by_channel(self._read("counts", -2))

    @property
    def skipped(self) -> Any:
        """How many NaN and inf were left out."""
        return self._by_channel(self._read("counts", -1))

    @property
    def min(self) -> Any:
        """The least value, with its sign; inf if there is none."""
        return self._by_channel(self._read("extremes", 0))

    @property
    def max(self) -> Any:
        """The greatest value; -inf if there is none."""
        return self._by_channel(self._read("extremes", 1))

    @property
    def counts(self) -> np.ndarray:
        """The non-zero magnitudes in each half-open bin."""
        return self._by_channel(self._read("counts", self._layout.of_bins))

    @property
    def edges(self) -> np.ndarray:
        """The bins' edges, from 0."""
        exponents = bin_exponents(self._read("extremes"), self._bins)
        with np.errstate(over="ignore", under="ignore"):
            return self._by_channel(np.ldexp(np.arange(self._bins + 1.0), exponents[:, None]))

    def save(self, path: PathName) -> None:
        """Writes a versioned .npz file with no pickle in it, whole or not at all."""
        with staged(path) as draft, draft.open("wb") as file:
            np.savez_compressed(file, **self._arrays())

    @classmethod
    def load(cls, path: PathName) -> "Histogram":
        """Reads what `save` wrote, onto the host."""
        result = cls()
        with reading(path), open(path, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("this is not a saved Histogram, or it is truncated")
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                result._restore(arrays)
        return result

    def __getstate__(self) -> State:
        return stored_values(self._arrays())

    def __setstate__(self, state: State) -> None:
        self._restore(state if _old_pickles.is_old(state) else restored_values(state, "Histogram"))

    def _arrays(self) -> dict[str, Any]:
        return storage.to_arrays(self._axis, self._bins, self._nonfinite, self._download())

    def _restore(self, arrays: Mapping[str, Any]) -> None:
        axis, bins, nonfinite, tally = storage.from_arrays(arrays)
        Histogram.__init__(self, axis, bins, nonfinite)
        self._tally = tally

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Histogram):
            return NotImplemented
        same_axes = (self._axis is None) == (other._axis is None)
        mine, theirs, layout = self._download(), other._download(), self._layout
        if not (same_axes and self._bins == other._bins and np.array_equal(mine.extremes, theirs.extremes)):
            return False
        # An older file has no fine bins to compare.
        first = 0 if all(map(layout.is_complete, (*mine.counts, *theirs.counts))) else layout.fine
        return np.array_equal(mine.counts[:, first:], theirs.counts[:, first:])

    def __repr__(self) -> str:
        return f"Histogram(axis={self._axis}, bins={self._bins}, nonfinite={self._nonfinite!r})"

    @property
    def _channels(self) -> int:
        return int(self._tally.counts.shape[0])

    @property
    def _layout(self) -> RowLayout:
        return RowLayout(self._bins)

    def _clipped(self, thresholds: np.ndarray) -> np.ndarray:
        """For each channel, the share of the non-zero values in the bins and fine bins beyond its threshold."""
        counts, extremes = self._download()
        cells = self._layout.cells(counts)
        limits = np.ldexp(thresholds, -bin_exponents(extremes, self._bins))
        beyond = (self._layout.cell_edges[:-1] >= limits[:, None]) & (thresholds < peaks_of(extremes))[:, None]
        return cells.sum(1, where=beyond) / np.maximum(cells.sum(1), 1)

    def _require_channels(self, name: str, channels: int) -> None:
        if self._channels not in (0, channels):
            raise ValueError(f"{name} must have {self._channels} channels along axis {self._axis}, got {channels}")

    def _add(self, more: dict[str, Any], like: Any, check: bool) -> "Histogram":
        """Adds into a copy, so that an interruption leaves the old counts. A CUDA graph needs them to stay put.

        The counts move to the device of `like`, unless that is None.
        """
        own = self._tally
        if like is not None and self._channels:
            own = Tally(*(beside(array, like) for array in own))
        if is_capturing(own.counts if like is None else like):
            if not (self._channels or self._is_temporary):
                raise RuntimeError("update a Histogram once before capturing it: each replay would start it afresh")
            self._is_in_graph = True
        arrays = dict.fromkeys(ADD_TO_TALLY.inputs) | more | (own._asdict() if self._channels else {})
        static = {"axis": self._axis, "bins": self._bins, "nonfinite": self._nonfinite}
        in_place = self._is_in_graph and self._channels and own.counts is self._tally.counts
        results = apply(ADD_IN_PLACE if in_place else ADD_TO_TALLY, arrays, static, check=check)
        self._tally = Tally(*results or own)
        return self

    def _download(self) -> Tally:
        return Tally(*(to_host("the histogram", array) for array in self._tally))

    def _read(self, field: str, columns: int | slice = slice(None)) -> np.ndarray:
        tally = self._tally if self._channels or self._axis is not None else empty_tally(1, self._bins)
        return to_host("the histogram", getattr(tally, field))[:, columns]

    def _by_channel(self, values: np.ndarray) -> Any:
        return values[0] if self._axis is None else values
