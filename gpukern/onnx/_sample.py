"""The few batches that are kept, to judge the search's choices and for the report."""

import bisect
import hashlib
from typing import NamedTuple

from ._inputs import Feed

MOST_BATCHES, MOST_BYTES = 32, 2**26


class NamedFeed(NamedTuple):
    source: str
    feed: Feed


class Sample:
    """The batches with the least digests: a fair sample of a stream that is read once, whatever its order."""

    def __init__(self) -> None:
        self.seen = 0
        self._entries: list[tuple[bytes, NamedFeed]] = []
        # The least digest that did not fit. Without it, a small batch would get in only if it came late.
        self._bar: bytes | None = None

    @property
    def batches(self) -> list[NamedFeed]:
        return [kept for _, kept in self._entries]

    def add(self, source: str, feed: Feed) -> list[NamedFeed]:
        """Returns the batches that are not kept after all, which may include this one."""
        self.seen += 1
        digest, dropped = _digest(feed), list[NamedFeed]()
        if self._bar is not None and digest >= self._bar:
            return [NamedFeed(source, feed)]
        bisect.insort(self._entries, (digest, NamedFeed(source, feed)), key=lambda entry: entry[0])
        while len(self._entries) > MOST_BATCHES or (len(self._entries) > 1 and self._bytes() > MOST_BYTES):
            self._bar, last = self._entries.pop()
            dropped.append(last)
        return dropped

    def _bytes(self) -> int:
        return sum(array.nbytes for kept in self.batches for array in kept.feed.values())


def _digest(feed: Feed) -> bytes:
    digest = hashlib.sha256()
    for array in feed.values():
        digest.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
    return digest.digest()


def size_of(feed: Feed) -> int:
    return sum(array.size for array in feed.values())
