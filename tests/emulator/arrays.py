"""Device arrays of the emulator."""

import math
import weakref

import numpy as np

GUARD_BYTES = 1024
POISON = 0xA5
# Each allocation that is alive, guards included, by the address at which it starts.
_BUFFERS = weakref.WeakValueDictionary()


def damaged_guards(words):
    """Whether something wrote beside an allocation that one of these 64-bit words points into. It mends the guards."""
    buffers = sorted((reference.key, reference()) for reference in _BUFFERS.valuerefs())
    starts, is_damaged = np.array([start for start, _ in buffers], np.uint64), False
    for place in set(starts.searchsorted(words, "right").tolist()) - {0}:
        buffer = buffers[place - 1][1]
        for guard in () if buffer is None else (buffer[:GUARD_BYTES], buffer[-GUARD_BYTES:]):
            is_damaged |= bool((guard != POISON).any())
            guard[:] = POISON
    return is_damaged


class DeviceArray:
    """Has only what gpukern may use of a CuPy array, and like one it refuses to become a NumPy array."""

    def __init__(self, values, buffer):
        self.values, self.buffer = values, buffer

    @classmethod
    def allocate(cls, shape, dtype):
        """Poisoned, aligned to 256 bytes like CUDA's memory, and with a guard at each end."""
        size = math.prod(shape) * dtype.itemsize
        raw = np.empty(size + 2 * GUARD_BYTES + 256, np.uint8)
        start = -raw.ctypes.data % 256
        buffer = raw[start : start + size + 2 * GUARD_BYTES]
        buffer[:] = POISON
        _BUFFERS[buffer.ctypes.data] = buffer
        return cls(buffer[GUARD_BYTES : GUARD_BYTES + size].view(dtype).reshape(shape), buffer)

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"):
            return getattr(self.values, name)
        raise AttributeError(name)

    def __getitem__(self, index):
        if isinstance(index, DeviceArray):
            return DeviceArray(np.asarray(self.values[index.values]), None)
        index = index if isinstance(index, tuple) else (index,)
        return DeviceArray(self.values[index if ... in index else (*index, ...)], self.buffer)

    def reshape(self, *shape):
        return DeviceArray(self.values.reshape(*shape, copy=False), self.buffer)

    def view(self, dtype):
        return DeviceArray(self.values.view(dtype), self.buffer)

    def item(self):
        return self.values.item()

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array does not convert to NumPy by itself")

    def __bool__(self):
        raise TypeError("reading a device array would wait for the device")
