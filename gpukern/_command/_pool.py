"""Telling the batches of one tensor from the labels and masks that lie beside them."""

import math
from pathlib import Path

from ._arrays import Stored

_KINDS = {"f": "floats", "i": "integers", "u": "unsigned integers", "b": "booleans"}
_ADVICE = "name the files of one tensor, or keep them apart with --per-file"


class Pool:
    """The arrays that `gpukern calibrate` counts together."""

    def __init__(self) -> None:
        self._first: tuple[Path, str] | None = None
        # By their rows: the files with one value in each row, and those with several.
        self._columns: dict[int, Path] = {}
        self._tables: dict[int, Path] = {}

    def add(self, path: Path, array: Stored) -> None:
        if not array.size:
            return
        kind = _KINDS[array.dtype.kind]
        first, first_kind = self._first = self._first or (path, kind)
        if kind != first_kind:
            cause = f"it holds {kind} and {first} holds {first_kind}, so one may be labels or a mask"
            raise ValueError(f"{cause}, but they would count as one tensor; {_ADVICE}")
        if not array.shape or (rows := array.shape[0]) == 1:
            return
        if math.prod(array.shape[1:]) == 1:
            self._columns.setdefault(rows, path)
        # A vector that is as long as a row may be one more row.
        elif array.shape[1:] != (rows,):
            self._tables.setdefault(rows, path)
        if rows in self._columns and rows in self._tables:
            cause = f"{self._columns[rows]} has one value for each row of {self._tables[rows]}, as labels have"
            raise ValueError(f"{cause}, but they would count as one tensor; {_ADVICE}")
