"""A progress bar and a table."""

import contextlib
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from ..backends import suggest_native

# Work that takes longer than this is worth a word about the faster backend.
LONG_WORK_SECONDS = 5.0


class Progress:
    """A bar on standard error, if that is a terminal, for the bytes of some files."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._sizes = {path: path.stat().st_size for path in files}
        self._bar = tqdm(total=max(1, sum(self._sizes.values())), unit="B", unit_scale=True, leave=False, disable=None)

    def advance(self, path: Path, share: float) -> None:
        self._bar.set_description_str(path.name, refresh=False)
        self._bar.update(min(share * self._sizes[path], self._bar.total - self._bar.n))

    def say(self, text: str) -> None:
        self._bar.set_description_str(text)

    def close(self) -> None:
        self._bar.close()


def _suggest_native() -> None:
    with tqdm.external_write_mode(sys.stderr):
        suggest_native()


@contextlib.contextmanager
def progress_over(files: Sequence[Path]) -> Iterator[Progress]:
    # The timer's thread does not see the backend that a command fixes for itself, only the user's own choice.
    notice = threading.Timer(LONG_WORK_SECONDS, _suggest_native)
    with contextlib.closing(Progress(files)) as progress:
        notice.start()
        try:
            yield progress
        finally:
            notice.cancel()
            notice.join()


def table(rows: Sequence[Sequence[str]], text_columns: Sequence[int]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        return cell.ljust(widths[column]) if column in text_columns else cell.rjust(widths[column])

    return "\n".join("  ".join(padded(column, cell) for column, cell in enumerate(row)).rstrip() for row in rows)
