"""Keeps what a compiler made, in a folder that is private to the user."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from .._core.files import staged


def folder() -> Path | None:
    """None if there is no folder that this user alone can write to."""
    try:
        path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpukern"
        path.mkdir(0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    return path if status.st_uid == os.geteuid() and not status.st_mode & 0o022 else None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def cached(inputs: str, suffix: str, make: Callable[[], bytes]) -> tuple[bytes, Path | None]:
    """What `make` gives for `inputs`, which must name all that it depends on, and the file that now keeps it."""
    root = folder()
    if root is None:
        return make(), None
    entry = root / _digest(inputs.encode())
    # A file is named by the hash of its bytes, since loading a truncated library would crash.
    for path in entry.glob(f"*{suffix}"):
        with contextlib.suppress(OSError):
            if _digest(made := path.read_bytes()) == path.stem:
                return made, path
    made = make()
    path = entry / f"{_digest(made)}{suffix}"
    try:
        entry.mkdir(0o700, exist_ok=True)
        with staged(path) as draft:
            draft.write_bytes(made)
    except OSError:
        # A cache that is read-only or full costs only time.
        return made, None
    return made, path
