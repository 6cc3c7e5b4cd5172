"""The types of the public functions' parameters. A comment beside a parameter or a result gives its shape."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np


class AnyArray(Protocol):
    """An array of NumPy, CuPy, JAX or Dask, or a tensor. Results are of the same library, and on the same device."""

    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...


class TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


class ProcessGroup(Protocol):
    """One of torch.distributed."""

    def rank(self) -> int: ...
    def size(self) -> int: ...


# An array, a number, or a list of numbers or of such lists.
ArrayLike: TypeAlias = AnyArray | float | Sequence[Any]
IntegersLike: TypeAlias = AnyArray | int | Sequence[Any]
# A number, or an array with no axes. One on a device is read when the kernel runs.
Scalar: TypeAlias = AnyArray | float
# Such as "bfloat16", numpy.float32 or torch.bfloat16.
DTypeLike: TypeAlias = str | np.dtype[Any] | type | TorchDType
