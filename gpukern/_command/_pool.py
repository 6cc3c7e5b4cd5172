"""Telling the batches of one tensor from the labels and masks that lie beside them."""

import math
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ._arrays import Stored

_KINDS = {"f": "floats", "i": "integers", "u": "unsigned integers", "b": "booleans"}


class Pool:
    """Arrays that count as batches of one tensor. `advice` ends the refusal of one that does not belong."""

    def __init__(self, advice: str) -> None:
        self._advice = advice
        self._first: tuple[Path, np.dtype[Any]] | None = None
        # By their rows: the files with one value in each row, and those with several.
        self._columns: dict[int, Path] = {}
        self._tables: dict[int, Path] = {}

    def add(self, path: Path, array: Stored) -> None:
        if not array.size or array.dtype.kind not in _KINDS:
            return
        first, dtype = self._first = self._first or (path, array.dtype)
        if array.dtype.kind != dtype.kind:
            own, other = (f"{_KINDS[each.kind]} ({each})" for each in (array.dtype, dtype))
            self._refuse(f"it holds {own} and {first} holds {other}, so one may be labels, a mask or raw pixels")
        if not array.shape or (rows := array.shape[0]) == 1:
            return
        if math.prod(array.shape[1:]) == 1:
            self._columns.setdefault(rows, path)
        # A vector that is as long as a row may be one more row.
        elif array.shape[1:] != (rows,):
            self._tables.setdefault(rows, path)
        if rows in self._columns and rows in self._tables:
            self._refuse(f"{self._columns[rows]} has one value for each row of {self._tables[rows]}, as labels have")

    def _refuse(self, cause: str) -> NoReturn:
        raise ValueError(f"{cause}, but they would count as one tensor; {self._advice}")
