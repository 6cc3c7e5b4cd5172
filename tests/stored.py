"""What users could have stored with commit ce143d7. tools/save_objects.py and save_optimizers.py made it."""

import copy
import functools
import importlib
import io
import pickle
import zipfile

import numpy as np

from tests.support import DATA
from tools import save_objects

FOLDER = DATA / "commit_ce143d7"
COPIES = {"deepcopy": copy.deepcopy, "pickle": lambda value: pickle.loads(pickle.dumps(value))}


def through_torch(value, **options):
    import torch

    # Whichever was imported first, torch.load then knows our classes.
    import gpukern.torch  # noqa: F401

    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


def files_of(kind):
    with zipfile.ZipFile(FOLDER / f"{kind}.zip") as archive:
        return archive.namelist()


def readable_files_of(kind):
    """PyTorch's tensors of float8 can be pickled, but only torch.load reads them back."""
    files = files_of(kind)
    unreadable = [file for file in files if file.startswith("Blocks") and file.endswith(".pickle")]
    return [file for file in files if kind not in save_objects.TENSOR_KINDS or file not in unreadable]


def load(kind, file, **options):
    """`options` are torch.load's."""
    with zipfile.ZipFile(FOLDER / f"{kind}.zip") as archive:
        content = archive.read(file)
    if file.endswith(".pt"):
        return importlib.import_module("torch").load(io.BytesIO(content), **{"weights_only": False} | options)
    return pickle.loads(content)


@functools.cache
def _stored_answers():
    with np.load(FOLDER / "answers.npz") as arrays:
        return dict(arrays)


def assert_stored_answers(file, value):
    """Returns the answers, as the object's own kind of array."""
    name, answers = file.partition(".")[0], save_objects.answers(value)
    expected = [array for key, array in _stored_answers().items() if key.startswith(f"{name}/")]
    for got, wanted in zip(map(save_objects.on_host, answers), expected, strict=True):
        # JAX narrows 64-bit results.
        np.testing.assert_array_equal(got, wanted.astype(got.dtype) if got.dtype.itemsize == 4 else wanted, strict=True)
    return answers
