"""How the public classes are pickled: under their public names, and as the plain state of _interop/stored.py."""

import copy
import dataclasses
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import _old_pickles, boosting, calibration, init, onnx, random, rounding
from ._core.keys import Generator, Key
from ._interop.stored import State, restored_values, stored_values

# With its module's name, each class that a user may come to store.
_CLASSES: dict[type, str] = {Key: "gpukern", Generator: "gpukern"} | {
    value: family.__name__
    for family in (boosting, calibration, init, onnx, random, rounding)
    for value in vars(family).values()
    if isinstance(value, type)
}
# These define a state of their own. Named tuples need none, and the others store their attributes.
_WITH_OWN_STATE = (Generator, boosting.LeafSums, calibration.Histogram, random.Categorical)


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, Key):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return vars(value)


def _with_attributes(value: Any, change: Callable[[Any], Any]) -> Any:
    return type(value)(**{name: change(own) for name, own in _attributes(value).items()})


def _store_by_attributes(kind: Any) -> None:
    is_record = dataclasses.is_dataclass(kind)

    def restore(self: Any, state: State) -> None:
        if _old_pickles.is_old(state):
            attributes = _old_pickles.attributes_in(state)
        else:
            attributes = restored_values(state, kind.__name__)
        if is_record:
            # This checks them, and gives a field that is newer than the pickle its default.
            kind.__init__(self, **attributes)
        else:
            vars(self).update(attributes)

    kind.__getstate__, kind.__setstate__ = lambda self: stored_values(_attributes(self)), restore
    if is_record:
        # By way of its state, a copy would take a device's arrays through the host.
        kind.__copy__ = lambda self: _with_attributes(self, lambda own: own)
        kind.__deepcopy__ = lambda self, memo: _with_attributes(self, lambda own: copy.deepcopy(own, memo))


def allow_in_torch_load(torch: ModuleType) -> None:
    """A file can then only make one of these classes out of plain data, and none of them runs what it is given."""
    old_names = [(kind, old) for kind in _CLASSES if (old := _old_pickles.private_name(kind))]
    torch.serialization.add_safe_globals([*_CLASSES, *old_names])


for _kind, _module in _CLASSES.items():
    _kind.__module__ = _module
    if not issubclass(_kind, (tuple, *_WITH_OWN_STATE)):
        _store_by_attributes(_kind)

# If PyTorch is imported later, gpukern.torch does this.
if _torch := sys.modules.get("torch"):
    allow_in_torch_load(_torch)
