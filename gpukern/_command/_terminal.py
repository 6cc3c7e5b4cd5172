"""A progress bar and a table."""

import contextlib
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path


class Progress:
    """A bar on standard error, if that is a terminal, for the bytes of some files."""

    _WIDTH, _SECONDS_APART = 24, 0.1

    def __init__(self, files: Sequence[Path]) -> None:
        self._sizes = {path: path.stat().st_size for path in files}
        self._total, self._done, self._drawn = max(1, sum(self._sizes.values())), 0.0, 0.0

    def advance(self, path: Path, share: float) -> None:
        self._done += share * self._sizes[path]
        if time.monotonic() - self._drawn >= self._SECONDS_APART:
            self._drawn, done = time.monotonic(), min(self._done / self._total, 1)
            self.say(f"[{'#' * round(done * self._WIDTH):<{self._WIDTH}}] {done:4.0%} {path.name}")

    def say(self, text: str) -> None:
        if sys.stderr.isatty():
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{text:<{width}.{width}}\r", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress_over(files: Sequence[Path]) -> Iterator[Progress]:
    progress = Progress(files)
    try:
        yield progress
    finally:
        progress.say("")


def table(rows: Sequence[Sequence[str]], text_columns: Sequence[int]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(f"{cell:{'<' if i in text_columns else '>'}{widths[i]}}" for i, cell in enumerate(row)).rstrip()
        for row in rows
    )
