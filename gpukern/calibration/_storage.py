"""Saved histograms: an .npz file of plain arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..backends.binning import RowLayout, bin_exponents, peaks_of
from ..backends.interface import Tally
from ._search import bin_count

FORMAT_VERSION = 1
_FIELDS = {"bins": "i", "axis": "i", "nonfinite": "U", "counts": "i", "extremes": "f"}


def to_arrays(axis: int | None, bins: int, nonfinite: str, tally: Tally) -> dict[str, Any]:
    settings = {"axis": np.array([] if axis is None else [axis], np.int64), "bins": bins, "nonfinite": nonfinite}
    fine, counts = np.split(tally.counts, [RowLayout(bins).fine], 1)
    return {"gpukern_histogram": FORMAT_VERSION, **settings, "counts": counts, "extremes": tally.extremes, "fine": fine}


def from_arrays(arrays: Mapping[str, Any]) -> tuple[Any, Any, Any, Tally]:
    """The axis, bins, nonfinite and tally. The kernels trust a tally, so all of it is checked."""
    if "gpukern_histogram" not in arrays:
        raise ValueError("this is not a saved Histogram")
    if (version := np.asarray(arrays["gpukern_histogram"]).tolist()) != FORMAT_VERSION:
        raise ValueError(f"the histogram has format version {version}, and this gpukern reads {FORMAT_VERSION}")
    fields = {name: np.asarray(arrays.get(name)) for name in _FIELDS}
    for name, kind in _FIELDS.items():
        if fields[name].dtype.kind != kind:
            raise ValueError(f"the histogram's {name} is missing or damaged")
    axis = fields["axis"].item() if fields["axis"].size else None
    bins = fields["bins"].item()
    tally = Tally(fields["counts"].astype(np.int64, "C"), fields["extremes"].astype(np.float64, "C") + 0.0)
    channels = tally.extremes.size // 2
    shaped = (tally.counts.shape, tally.extremes.shape) == ((channels, bins + 2), (channels, 2))
    if not (shaped and (axis is not None or channels <= 1) and _is_consistent(tally, bins)):
        raise ValueError("the histogram's counts and extremes do not fit each other")
    counts = np.concatenate([_fine_counts(arrays, tally, RowLayout(bin_count(bins))), tally.counts], 1)
    return axis, bins, fields["nonfinite"].item(), Tally(counts, tally.extremes)


def _fine_counts(arrays: Mapping[str, Any], tally: Tally, layout: RowLayout) -> np.ndarray:
    """Older files have none. The fine bins then hold less than the bins do, and no threshold is taken from them."""
    shape = (len(tally.counts), layout.fine)
    fine = np.asarray(arrays["fine"]) if "fine" in arrays else np.zeros(shape, np.int64)
    is_sound = (
        fine.dtype.kind == "i" and fine.shape == shape and (fine >= 0).all() and (fine.sum(1, float) < 2**60).all()
    )
    if not (is_sound and (layout.in_split_bins(fine.astype(np.int64)) <= tally.counts[:, : layout.split]).all()):
        raise ValueError("the histogram's fine bins do not fit its counts")
    return fine.astype(np.int64)


def _is_consistent(tally: Tally, bins: int) -> bool:
    counts, (least, most) = tally.counts, tally.extremes.T
    empty = (least == np.inf) & (most == -np.inf)
    if not (empty | (least <= most) & np.isfinite(tally.extremes).all(1)).all():
        return False
    peaks = peaks_of(tally.extremes)
    top = np.where(peaks > 0, np.ldexp(peaks, -bin_exponents(tally.extremes, bins)).astype(np.int64), -1)
    return bool(
        (counts >= 0).all()
        and (counts.sum(1, np.float64) < 2**60).all()
        and np.array_equal(counts[:, :-1].any(1), ~empty)
        and np.array_equal(np.where(counts[:, :-2], np.arange(bins), -1).max(1, initial=-1), top)
    )
