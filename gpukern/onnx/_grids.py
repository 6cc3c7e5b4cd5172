"""The arithmetic of int8: an activation's scale and zero point, a weight's codes, and smoothing."""

from typing import Any, NamedTuple

import numpy as np

from .. import rounding
from ..backends import owner_of

# A node's int32 sum holds its bias and its products. Each gets just under half of the range.
_HALF_OF_INT32 = 2**30 - 2**24
# Smoothing takes no channel to contribute less than this many times the median one: a channel that was quiet
# during calibration need not stay so.
_QUIETEST_CHANNEL = 2.0
# The least multiplier, beside the greatest, which is 1. It is a normal number in float16.
_LEAST_MULTIPLIER = 2.0**-14


def on_host(array: Any) -> np.ndarray:
    owner = owner_of(array)
    return np.asarray(owner.memory.download(array) if owner else array)


def _as_scale(steps: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """Steps of 0 become 1. The floor keeps the product of two scales from underflowing in float32."""
    wanted = np.where(steps > 0, np.clip(steps, max(2.0**-60, np.finfo(dtype).smallest_subnormal), None), 1)
    scales = wanted.astype(dtype)
    # A float16 scale that was rounded down would clip the largest values.
    return np.where(scales < wanted * (1 - 2.0**-20), np.nextafter(scales, dtype.type(np.inf)), scales)


class Grid(NamedTuple):
    """The 256 values that a tensor can take. The types of the two scalars are those of the tensor and its codes."""

    scale: np.floating[Any]
    zero_point: np.integer[Any]

    @classmethod
    def over(cls, low: float, high: float, dtype: np.dtype[Any], symmetric: bool) -> "Grid":
        low, high = min(low, 0.0), max(high, 0.0)
        if symmetric:
            return cls(dtype.type(_as_scale(max(-low, high) / 127, dtype)), np.int8(0))
        scale = dtype.type(_as_scale((high - low) / 255, dtype))
        # The same grid as int8 with a zero point, but ONNX Runtime's x86 kernels take only this form.
        return cls(scale, np.uint8(min(255, round(-low / float(scale)))))

    @property
    def ends(self) -> tuple[float, float]:
        codes = np.iinfo(self.zero_point.dtype)
        zero_point = int(self.zero_point)
        scale = float(self.scale)
        return (codes.min - zero_point) * scale, (codes.max - zero_point) * scale

    def codes(self, x: np.ndarray) -> np.ndarray:
        dtype, zero_point = self.zero_point.dtype, int(self.zero_point)
        return on_host(rounding.quantize(x, float(self.scale), dtype, zero_point=zero_point))


class StoredWeight(NamedTuple):
    codes: np.ndarray
    # One for each index of `axis`, or a scalar if that is None.
    scales: np.ndarray
    axis: int | None

    @property
    def broadcast_scales(self) -> np.ndarray:
        return self.scales.reshape([-1 if axis == self.axis else 1 for axis in range(self.codes.ndim)])

    def values(self) -> np.ndarray:
        return self.codes * self.broadcast_scales


def weight_steps(rows: np.ndarray, paired: bool) -> np.ndarray:
    """The least safe step for each row, which holds one output channel's weights in the order of their sum.

    x86 processors without VNNI add each even product to the next in 16 bits, and saturate. With `paired`, two such
    codes never add up to more than 128, and 255 x 128 fits.
    """
    magnitudes = np.abs(rows)
    peaks = magnitudes.max(1).astype(np.float64)
    if paired and rows.shape[1] > 1:
        peaks = np.maximum(peaks, np.abs(rows[:, :-1:2] + rows[:, 1::2]).max(1))
    return np.maximum(peaks / 127, magnitudes.sum(1, dtype=np.float64) * 255 / _HALF_OF_INT32)


def steps_for_bias(bias: np.ndarray, x: Grid) -> np.ndarray:
    """The least step of each channel's weights at which its bias fits."""
    return np.abs(bias.astype(np.float64)) / float(x.scale) / _HALF_OF_INT32


def stored_weight(weight: np.ndarray, steps: np.ndarray, axis: int | None, dtype: np.dtype[Any]) -> StoredWeight:
    scales = _as_scale(steps.max() if axis is None else steps, dtype)
    return StoredWeight(on_host(rounding.quantize(weight, scales.astype(np.float32), "int8", axis=axis)), scales, axis)


def smoothing(x_peaks: np.ndarray, weight_peaks: np.ndarray, alpha: float, dtype: np.dtype[Any]) -> np.ndarray:
    """What to multiply each input channel by, and divide its weights by (Xiao and others, 2023)."""
    contributions = x_peaks * weight_peaks
    if not contributions.any():
        return np.ones(len(x_peaks), dtype)
    weight_peaks = np.maximum(weight_peaks, weight_peaks.max() * 2.0**-40)
    x_peaks = np.maximum(x_peaks, _QUIETEST_CHANNEL * np.median(contributions[contributions > 0]) / weight_peaks)
    multipliers = weight_peaks ** (1 - alpha) / x_peaks**alpha
    return np.maximum(multipliers / multipliers.max(), _LEAST_MULTIPLIER).astype(dtype)
