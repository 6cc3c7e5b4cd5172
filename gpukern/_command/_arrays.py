"""Finding .npy, .npz and .safetensors files, and reading their arrays a piece at a time."""

import argparse
import contextlib
import dataclasses
import fnmatch
import io
import math
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np
import safetensors
from numpy.lib import format as npy

from .._core.files import reading, writing
from ..onnx._inputs import OnDisk

SUFFIXES = (".npy", ".npz", ".safetensors")
# NumPy saves these without their names.
RAW_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
_SAFETENSORS_DTYPES: dict[str, Any] = {
    "BOOL": np.bool_,
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "UI" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


@dataclasses.dataclass(frozen=True)
class Stored(OnDisk):
    """An array on disk. Indexing it reads only that part, so it may be larger than memory.

    bfloat16 and float8 are read as float32, which holds them exactly.
    """

    file: IO[bytes]
    offset: int
    on_disk: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool
    # Why it cannot be read, which matters only if it is needed.
    fault: str | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32) if self.on_disk.name.startswith(("bfloat", "float8")) else self.on_disk

    @property
    def end(self) -> int:
        return self.offset + self.size * self.on_disk.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, index: Any) -> np.ndarray:
        if self.fault:
            raise ValueError(self.fault)
        if not self.size:
            return np.empty(self.shape, self.dtype)[index]
        # A fresh mapping each time lets go of the pages that were read.
        mapped = np.memmap(self.file, self.on_disk, "r", self.offset, self.shape, "F" if self.fortran_order else "C")
        return np.array(mapped[index], self.dtype)


def add_dtype_argument(parser: argparse.ArgumentParser) -> None:
    text = "what NumPy's files hold where they do not say: " + ", ".join(RAW_DTYPES)
    parser.add_argument("--dtype", choices=RAW_DTYPES, metavar="DTYPE", help=text)


def find(paths: Sequence[Path], held_out: Sequence[Path] = ()) -> list[Path]:
    """The files named, and those in the folders named, each once. From sub-folders it takes none of `held_out`."""
    found: dict[Path, Path] = {}
    spared = {file.resolve() for file in held_out}
    for path in paths:
        files = [path]
        if path.is_dir():
            entries = [e for e in _files_under(path, set()) if e.parent == path or e.resolve() not in spared]
            files = [entry for entry in entries if entry.suffix.lower() in SUFFIXES]
            if not files:
                raise ValueError(f"{path}: there is no .npy, .npz or .safetensors file in this folder")
            if others := [str(entry.relative_to(path)) for entry in entries if entry.suffix.lower() not in SUFFIXES]:
                more = f" and {len(others) - 3} more" if len(others) > 3 else ""
                print(f"gpukern: in {path}, passing over {', '.join(others[:3])}{more}", file=sys.stderr)
        for file in files:
            if file.exists() and not file.is_file():
                raise ValueError(f"{file}: this is a pipe or a device; save the data to a file")
            found.setdefault(file.resolve(strict=True), file)
    return list(found.values())


def _files_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for entry in sorted(folder.iterdir()):
        # Hidden files include the ._x.npy that macOS leaves beside x.npy.
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            yield entry
        # A link may lead back up, to the folders beside the one that was named.
        elif not any(seen.is_relative_to(entry.resolve()) for seen in visited):
            yield from _files_under(entry, visited)


def groups_in(path: Path, only: Sequence[str] | None = None, dtype: str | None = None) -> Iterator[dict[str, Stored]]:
    """An .npz or .safetensors file is one group, by name. An .npy file has a group for each array that was saved
    into it, under the name "". A group can be read until the next is asked for.

    `only` has patterns for the names to keep, and `dtype` is that of arrays that were saved as raw bytes.
    """
    with contextlib.ExitStack() as stack, reading(path):
        file = stack.enter_context(path.open("rb"))
        start = file.read(9)
        if start.startswith(npy.MAGIC_PREFIX):
            end = 0
            while end < os.fstat(file.fileno()).st_size:
                array = _stored_at(file, end, dtype)
                if array.fault:
                    raise ValueError(array.fault)
                end = array.end
                yield {"": array}
        # The length of a JSON header, which may happen to start like a zip file, and then the header.
        elif start.endswith(b"\0\0\0\0{"):
            yield _tensors(path, file, only)
        elif start.startswith(b"PK"):
            # Unpacking checks the CRCs, and makes compressed members as seekable as the rest.
            stack.enter_context(writing(f"{tempfile.gettempdir()} (where {path} is unpacked; TMPDIR moves it)"))
            archive = stack.enter_context(zipfile.ZipFile(file))
            scratch = stack.enter_context(tempfile.TemporaryFile())
            yield _unpacked(archive, scratch, only, dtype)
        else:
            raise ValueError("this is not an .npy, .npz or .safetensors file" if start else "the file is empty")


def _is_wanted(name: str, only: Sequence[str] | None) -> bool:
    return not only or any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in only)


def _tensors(path: Path, file: IO[bytes], only: Sequence[str] | None) -> dict[str, Stored]:
    """The library checks the header, and that the tensors fill the file with no gaps. It cannot give float8 to NumPy,
    and keeps the pages that were read, so the values are mapped as those of an .npy file are."""
    try:
        with safetensors.safe_open(path, "numpy") as opened:
            slices = {name: opened.get_slice(name) for name in opened.offset_keys()}
            layout = {name: (tensor.get_dtype(), tuple(tensor.get_shape())) for name, tensor in slices.items()}
    except safetensors.SafetensorError as error:
        raise ValueError(f"the file is truncated or damaged ({error})") from error
    sizes = [math.prod(shape) * _bits(kind) // 8 for kind, shape in layout.values()]
    arrays, offset = {}, os.fstat(file.fileno()).st_size - sum(sizes)
    for (name, (kind, shape)), size in zip(layout.items(), sizes, strict=True):
        if _is_wanted(name, only):
            fault = None if kind in _SAFETENSORS_DTYPES else f"it holds {kind}, which is not read; save it as float32"
            arrays[name] = Stored(file, offset, np.dtype(_SAFETENSORS_DTYPES.get(kind, "V1")), shape, False, fault)
        offset += size
    return arrays


def _bits(kind: str) -> int:
    """The first number in the name of a safetensors dtype is its width. BOOL has none."""
    return int((re.findall(r"\d+", kind) or [8])[0])


def _unpacked(
    archive: zipfile.ZipFile, scratch: IO[bytes], only: Sequence[str] | None, dtype: str | None
) -> dict[str, Stored]:
    members = [m for m in archive.infolist() if m.filename.endswith(".npy") and not m.filename.startswith("__MACOSX/")]
    if not members:
        raise ValueError("this archive holds no NumPy arrays; save them with numpy.savez")
    arrays = {}
    for member in members:
        name, start = member.filename.removesuffix(".npy"), scratch.seek(0, os.SEEK_END)
        if not _is_wanted(name, only):
            continue
        with reading(f"array {name!r}"):
            if member.flag_bits & 1:
                raise ValueError("it is encrypted")
            with archive.open(member) as packed:
                shutil.copyfileobj(packed, scratch)
            scratch.flush()
            arrays[name] = _stored_at(scratch, start, dtype)
    return arrays


def _stored_at(file: IO[bytes], start: int, raw_dtype: str | None) -> Stored:
    file.seek(start)
    # NumPy refuses longer headers. It cannot read back "<f1", which is what it writes for float8_e5m2 alone.
    written, is_e5m2 = re.subn(rb"(?s)\A(.{10,12}\{'descr': ')[<|]f1", rb"\1|V1", file.read(2**14))
    header = io.BytesIO(written)
    try:
        # Version 3 is version 2 in UTF-8, which matters only to the names of fields.
        read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(header)
    except (ValueError, SyntaxError) as error:
        raise ValueError(f"the file is truncated or damaged ({error})") from error
    array = Stored(file, start + header.tell(), dtype, shape, fortran_order)
    if dtype.hasobject:
        fault = "it is an object array, which is a pickle and is never read; save arrays of numbers"
        return dataclasses.replace(array, fault=fault)
    if is_e5m2:
        array = dataclasses.replace(array, on_disk=np.dtype(ml_dtypes.float8_e5m2))
    elif dtype.kind == "V":
        array = _named(array, raw_dtype)
    needed = array.end - array.offset
    there = os.fstat(file.fileno()).st_size - array.offset
    if min(shape, default=0) < 0 or there < needed:
        raise ValueError(f"the file is truncated: shape {shape} of {dtype} needs {needed:,} bytes, and has {there:,}")
    return array


def _named(raw: Stored, raw_dtype: str | None) -> Stored:
    void = raw.on_disk
    fitting = [] if void.names else [name for name in RAW_DTYPES if np.dtype(name).itemsize == void.itemsize]
    if raw_dtype in fitting:
        return dataclasses.replace(raw, on_disk=np.dtype(raw_dtype))
    kind = "named fields" if void.names else f"raw {void.itemsize}-byte values"
    advice = f"if they are {' or '.join(fitting)}, say so with --dtype" if fitting else "save it as plain float32"
    return dataclasses.replace(raw, fault=f"it holds {kind}; {advice}")
