"""MXNet's weight initializers. A parameter's name picks its rule, and is part of its random stream."""

from ._base import Initializer, initialize
from ._initializers import (
    Bilinear,
    Constant,
    MSRAPrelu,
    Normal,
    One,
    Orthogonal,
    TruncatedNormal,
    Uniform,
    Xavier,
    Zero,
)

__all__ = [
    "Bilinear",
    "Constant",
    "Initializer",
    "MSRAPrelu",
    "Normal",
    "One",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "Xavier",
    "Zero",
    "initialize",
]
