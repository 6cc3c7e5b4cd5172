"""The public functions, and the records that carry arrays into and out of them, by name for tracers."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Class = TypeVar("Class", bound=type)


class Record(NamedTuple):
    kind: Any
    # Empty for a plain class whose attributes are options. It is only ever an argument.
    fields: tuple[str, ...]
    # The fields that hold no array.
    static: tuple[str, ...]
    # The parameters of its constructor and of its bases'. A plain class names its attributes after them.
    options: tuple[str, ...]


FUNCTIONS: dict[str, Callable[..., Any]] = {}
RECORDS: dict[str, Record] = {}


def record(*static: str) -> Callable[[Class], Class]:
    """Registers a dataclass, a named tuple or a plain class of options."""

    def register(kind: Class) -> Class:
        fields = tuple(getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", ()))
        bases = () if fields else kind.__mro__[:-1]
        options = dict.fromkeys(name for base in bases for name in inspect.signature(base).parameters)
        RECORDS[kind.__name__] = Record(kind, fields, static, tuple(options))
        return kind

    return register
