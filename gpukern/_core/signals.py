"""Keeps Ctrl-C from leaving arrays half written."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

# Ctrl-C, and those with which schedulers and timers make a program stop or save its state.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGALRM", "SIGUSR1", "SIGUSR2")
_SIGNALS = [int(getattr(signal, name)) for name in _NAMES if hasattr(signal, name)]
# The public functions wrap these, and spend several microseconds on enums.
_get_handler, _set_handler = signal._signal.getsignal, signal._signal.signal  # type: ignore[attr-defined]


class SignalsHeld:
    """Inside it, Python's signal handlers wait. They run as it ends, and raise there."""

    def __enter__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._waiting: dict[int, FrameType | None] | None = None
        # No other thread runs handlers.
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if callable(handler := _get_handler(number)):
                    self._handlers[number] = handler
                    _set_handler(number, self._handle)
        self._waiting = {}

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # While the handlers are being exchanged it passes signals on, so it does no harm if one's error leaves it set.
        if self._waiting is None:
            self._handlers[number](number, frame)
        else:
            self._waiting[number] = frame

    def __exit__(self, *_: object) -> None:
        waiting, self._waiting = self._waiting or {}, None
        for number, handler in self._handlers.items():
            _set_handler(number, handler)
        self._run(list(waiting.items()))

    def _run(self, waiting: list[tuple[int, FrameType | None]]) -> None:
        """Each runs, even if an earlier one raises."""
        if waiting:
            try:
                self._handlers[waiting[0][0]](*waiting[0])
            finally:
                self._run(waiting[1:])


def uninterrupted(function: Callable[..., Any]) -> Callable[..., Any]:
    def with_signals_held(*args: Any) -> Any:
        with SignalsHeld():
            return function(*args)

    return with_signals_held
