"""Kernels that users write."""

from ._kernel import ElementwiseKernel

__all__ = ["ElementwiseKernel"]
