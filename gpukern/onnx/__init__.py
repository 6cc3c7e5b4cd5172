"""From an ONNX model to int8. This needs the extra `onnx`, which is imported on first use."""

from ._api import calibrate, quantize
from ._report import Report

__all__ = ["Report", "calibrate", "quantize"]
