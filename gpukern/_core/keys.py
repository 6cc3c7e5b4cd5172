"""Keys, generators, and the streams that they name."""

import dataclasses
import functools
import hashlib
import json
import os
import random
import secrets
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

import numpy as np

from . import arguments
from .arguments import WORD_MAX
from .torch_private import TRACED_TENSORS
from .tracing import is_symbolic, jax_is_recording, torch_is_recording, torch_recomputation, under_dynamo

STREAM_VERSION = 1
# Seeds for calls with no `rng`. The system seeds it in each process, and is too slow to ask on each call.
_entropy = random.Random()
_unseeded_generators: "weakref.WeakSet[Generator]" = weakref.WeakSet()


def _renew_entropy() -> None:
    _entropy.seed()
    for generator in _unseeded_generators:
        generator._seed, generator._lock = secrets.randbits(64), threading.Lock()


os.register_at_fork(after_in_child=_renew_entropy)


class _Provenance:
    # True if a key's step was read out of an array on the host. It is no field, so it is neither compared nor stored.
    __slots__ = ("_step_was_read",)


@dataclasses.dataclass(frozen=True, slots=True)
class Key(_Provenance):
    """Names a stream of random numbers. It holds no state: the same key gives the same numbers.

    `seed` and `step` are in [0, 2**64). `step` may be a 0-d int64 or uint64 CuPy array or CUDA tensor, which is
    read when the kernel runs, so that a captured CUDA graph draws fresh numbers on each replay. It may
    also be an integer that PyTorch or JAX is tracing. `name` separates tensors that share a step.
    Different keys, and different operations with one key, are independent.

    >>> key = gk.Key(7, step=100, name="layer1.weight")
    >>> gk.random.bits(2, rng=key).tolist() == gk.random.bits(2, rng=key).tolist()
    True
    """

    seed: int
    step: Any = 0
    name: str = ""

    def __post_init__(self) -> None:
        # Within torch.compile, a key is checked by the call that uses it.
        if under_dynamo():
            return
        seed, step = self.seed, self.step
        if type(seed) is type(step) is int and type(self.name) is str and not (seed | step) >> 64:
            return
        object.__setattr__(self, "seed", arguments.integer("seed", seed, 0, WORD_MAX))
        object.__setattr__(self, "step", _checked_step(step))
        arguments.text("name", self.name)
        if type(self.step) is int and (isinstance(step, np.ndarray) or hasattr(step, "is_cpu")):
            object.__setattr__(self, "_step_was_read", True)


def renamed(key: Key, name: str) -> Key:
    result = Key(key.seed, key.step, name)
    object.__setattr__(result, "_step_was_read", not is_replayable(key))
    return result


def _checked_step(step: Any) -> Any:
    """An int, unless the step is on a device or is being traced."""
    if isinstance(step, np.ndarray | np.generic) or not hasattr(step, "shape") or is_symbolic(step):
        return arguments.integer("step", step, 0, WORD_MAX)
    dtype = str(step.dtype).removeprefix("torch.")
    kinds = {kind.__name__ for kind in type(step).__mro__}
    in_jax = type(step).__module__.startswith("jax")
    host_tensor = getattr(step, "is_cpu", False)
    if tuple(step.shape) != () or "int" not in dtype:
        raise TypeError(f"step must be an integer, got {arguments.describe(step)}")
    if not (in_jax or host_tensor or dtype.endswith("int64")):
        raise TypeError(f"a step on a device must be a 0-d int64 or uint64 array, got {arguments.describe(step)}")
    if kinds & {"Tracer", *TRACED_TENSORS} or (host_tensor and torch_is_recording()):
        return step
    # A JAX array never changes, so it is as good as its value.
    return arguments.integer("step", step, 0, WORD_MAX) if in_jax or host_tensor else step


class Generator:
    """Hands out `Key(seed, 0)`, `Key(seed, 1)` and so on, one for each call that is accepted.

    With no seed it takes one from the operating system, and a new one in each process that it reaches by a fork or
    through `multiprocessing`, such as a DataLoader's workers. A pickle, a copy or a `state` goes on where it was taken.
    It is thread-safe.

    >>> generator = gk.Generator(7)
    >>> first = gk.random.uniform(size=3, rng=generator)
    >>> generator.state
    {'stream_version': 1, 'seed': 7, 'step': 1, 'spawned': 0}
    """

    def __init__(self, seed: int | None = None) -> None:
        self._seed = secrets.randbits(64) if seed is None else arguments.integer("seed", seed, 0, WORD_MAX)
        self._step = 0
        self._spawned = 0
        self._lock = threading.Lock()
        # One that a checkpointed function makes for itself from a seed is made again, and so draws the same.
        self._recomputation = None if seed is None else torch_recomputation()
        self._is_seeded = True
        if seed is None:
            self._mark_unseeded()

    def _mark_unseeded(self) -> None:
        # Imported here, since few programs need it.
        from multiprocessing.reduction import ForkingPickler

        ForkingPickler.register(type(self), _reduced_for_another_process)
        self._is_seeded = False
        _unseeded_generators.add(self)

    @property
    def state(self) -> dict[str, int]:
        """A JSON-ready snapshot, for `from_state`."""
        with self._lock:
            state = {"stream_version": STREAM_VERSION, "seed": self._seed, "step": self._step, "spawned": self._spawned}
        return state if self._is_seeded else state | {"unseeded": 1}

    @classmethod
    def from_state(cls, state: Mapping[str, int]) -> Self:
        """A generator that continues where `state` was taken."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be a dict from Generator.state, got {arguments.describe(state)}")
        version = state.get("stream_version", STREAM_VERSION)
        if version != STREAM_VERSION:
            raise ValueError(f"state has stream version {version!r}, and this gpukern has version {STREAM_VERSION}")
        for field in ("stream_version", "seed", "step", "spawned"):
            if field not in state:
                raise ValueError(f"state has no {field!r}; it must be a dict from Generator.state")
            arguments.integer(f"state[{field!r}]", state[field], 0, WORD_MAX)
        generator = cls(0)
        generator._seed = int(state["seed"])
        generator._step, generator._spawned = int(state["step"]), int(state["spawned"])
        if state.get("unseeded"):
            generator._mark_unseeded()
        return generator

    def spawn(self, n: int) -> list["Generator"]:
        """`n` independent generators. Each call gives new ones, and none moves this generator's step."""
        n = arguments.integer("n", n, 0, 2**24)
        _require_repeatable(self)
        with self._lock:
            first, self._spawned = self._spawned, self._spawned + n
        children = [Generator(_hash("spawn", self._seed, child)) for child in range(first, first + n)]
        for child in () if self._is_seeded else children:
            child._mark_unseeded()
        return children

    def _next_step(self) -> int:
        with self._lock:
            self._step += 1
            return self._step - 1

    def __getstate__(self) -> dict[str, int]:
        return self.state

    def __setstate__(self, state: Mapping[str, int]) -> None:
        vars(self).update(vars(self.from_state(state)))
        _unseeded_generators.discard(self)
        if not self._is_seeded:
            self._mark_unseeded()

    def __repr__(self) -> str:
        return f"<gpukern.Generator seed={self._seed} step={self._step}>"


def _reduced_for_another_process(generator: Generator) -> tuple[Any, ...]:
    new_seed = {} if generator._is_seeded else {"seed": secrets.randbits(64)}
    return type(generator).from_state, (generator.state | new_seed,)


# Pickles then name the public class, and survive a move of this file.
Key.__module__ = Generator.__module__ = "gpukern"

Rng: TypeAlias = Key | Generator | np.random.Generator | int | None
_GENERATORS, _SEEDS = (Generator, np.random.Generator), (int, np.integer)


def _hash(*parts: str | int) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).digest(), "little")


stream_tag = functools.lru_cache(maxsize=2**14)(_hash)


def entropy_seed() -> int:
    """The seed for `rng=None`, where the arrays' library has no generator of its own."""
    _require_repeatable(None)
    return _entropy.getrandbits(64)


def take_key(rng: Rng, fresh_seed: Callable[[], int] = entropy_seed, draws: bool = True) -> Key:
    """The key for one call. This advances a generator, so it comes after every check.

    A call that `draws` nothing takes a key all the same, so that the calls after it do not depend on an option.
    """
    return rng if isinstance(rng, Key) else Key(*key_fields(rng, fresh_seed, draws))


def key_fields(rng: Rng, fresh_seed: Callable[[], int] = entropy_seed, draws: bool = True) -> tuple[int, Any, str]:
    """The seed, step and name of `take_key`, sooner."""
    if isinstance(rng, Key):
        return rng.seed, rng.step, rng.name
    if rng is None or isinstance(rng, _GENERATORS):
        if torch_is_recording() or jax_is_recording():
            raise TypeError(
                f"rng cannot be {'None' if rng is None else 'a generator'} while the call is traced, as every run "
                "would repeat the same noise: pass a Key, whose step may be traced"
            )
        if rng is None:
            return fresh_seed() if draws else 0, 0, ""
        if draws:
            _require_repeatable(rng)
        if isinstance(rng, Generator):
            return rng._seed, arguments.integer("step", rng._next_step(), 0, WORD_MAX), ""
        return int(rng.integers(2**64, dtype=np.uint64)), 0, ""
    if isinstance(rng, _SEEDS) or is_symbolic(rng):
        return int(arguments.integer("rng", rng, 0, WORD_MAX)), 0, ""
    raise TypeError(
        "rng must be a gpukern.Key, a gpukern.Generator, an integer seed, a numpy.random.Generator, a JAX key or None, "
        f"got {arguments.describe(rng)}"
    )


def _require_repeatable(rng: Rng) -> None:
    """For a source of keys that activation checkpointing does not rewind."""
    recomputation = torch_recomputation()
    if recomputation is not None and recomputation != getattr(rng, "_recomputation", None):
        given = "None in a call with no tensor" if rng is None else "a generator"
        raise RuntimeError(
            f"rng cannot be {given} under activation checkpointing, as the recomputation would draw other noise than "
            "the forward pass did: pass a Key, such as gk.Key(seed, step), or tensors and rng=None"
        )


def may_be_unseeded(rng: Rng) -> bool:
    """Whether processes that run one program may get different keys from it. NumPy's generators do not say."""
    return not rng._is_seeded if isinstance(rng, Generator) else rng is None or isinstance(rng, np.random.Generator)


def is_replayable(rng: Rng) -> bool:
    """Whether the replays of a CUDA graph would draw what the caller asked for."""
    return type(rng) is Key and not getattr(rng, "_step_was_read", False)


class FrozenInAGraph(ValueError):
    """Every replay of a CUDA graph would draw the same noise."""


def frozen_in_a_graph(rng: Rng) -> FrozenInAGraph:
    if type(rng) is Key:
        return FrozenInAGraph(
            "during graph capture a key's step cannot be an array on the host, as every replay would repeat its "
            "value: move it to the device"
        )
    got = arguments.describe(rng)
    return FrozenInAGraph(f"during graph capture rng must be a Key, as every replay would repeat it; got {got}")
