"""From an ONNX model to int8. This needs the extra `onnx`, which is imported on first use."""

from ._api import calibrate, quantize
from ._report import LogitQuality, NodeChoice, OutputQuality, Report, Speed, TensorRange  # noqa: F401

# The other classes are the records in a Report, which pickles name as being here.
__all__ = ["Report", "calibrate", "quantize"]
