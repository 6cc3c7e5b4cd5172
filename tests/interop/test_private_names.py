"""Each private name of PyTorch and JAX still does what gpukern takes it for. A test's name says which one went."""

import contextlib
import importlib
import sys

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from gpukern._core import jax_private, torch_private
from tests.interop.frameworks import import_jax

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("torch", "_foreach_mul_"),
        ("torch", "_standard_gamma"),
        ("torch._C", "DisableTorchFunctionSubclass"),
        ("torch.distributions", "Distribution._extended_shape"),
        ("torch.distributions", "Distribution._get_checked_instance"),
        ("torch.distributions", "Distribution._validate_args"),
        ("torch._dynamo", "graph_break"),
        (torch_private.EVAL_FRAME_MODULE, "get_eval_frame_callback"),
        ("torch._subclasses.fake_tensor", torch_private.TRACED_TENSORS[0]),
        ("torch._subclasses.functional_tensor", torch_private.TRACED_TENSORS[1]),
        ("torch._ops", "_len_torch_dispatch_stack_pre_dispatch"),
        ("torch.autograd.graph", "_engine_run_backward"),
        ("torch.distributed._functional_collectives", f"{torch_private.PENDING_TENSOR}.trigger_wait"),
        ("torch.distributed.tensor", "DTensor._local_tensor"),
        ("torch.distributed.tensor.placement_types", "_StridedShard"),
    ],
)
def test_it_exists(module, name):
    found = sys.modules.get(module) or importlib.import_module(module)
    for part in name.split("."):
        assert hasattr(found, part), f"{module} has no {name}"
        found = getattr(found, part)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("torch._dynamo.eval_frame", torch_private.WRAPPED_MODULES[0]),
        ("torch.distributed.fsdp._common_utils", torch_private.WRAPPED_MODULES[1]),
        ("torch.distributed.algorithms._checkpoint.checkpoint_wrapper", torch_private.WRAPPED_MODULES[2]),
        ("torch.distributed.fsdp._flat_param", "_is_flat_param"),
        ("torch.distributed.fsdp._common_utils", "_fsdp_flattened"),
        ("torch.amp.grad_scaler", "_step_supports_amp_scaling"),
    ],
)
def test_pytorch_still_uses_the_attribute(module, name):
    with open(importlib.import_module(module).__file__) as source:
        assert name in source.read()


@pytest.mark.gpu
def test_cuda_get_current_raw_stream():
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert torch_private.raw_stream_function()(stream.device.index) == stream.cuda_stream


def test_torchdynamo_inline():
    shifted = torch.compile(lambda x: x + torch_private.under_dynamo(), backend="eager", fullgraph=True)
    assert shifted(torch.zeros(())) == 1
    assert not torch_private.under_dynamo()


def test_tensor_guards():
    is_alike = torch_private.layout_guard([torch.zeros(2, 3)])
    assert is_alike(torch.ones(2, 3))
    assert not any(map(is_alike, (torch.ones(3, 2), torch.ones(3, 2).T, torch.ones(2, 3).half())))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (contextlib.nullcontext, (False, False, False)),
        (TorchDispatchMode, (True, True, False)),
        (torch._subclasses.FakeTensorMode, (True, True, True)),
    ],
)
def test_the_dispatch_stack(mode, expected):
    with mode():
        found = torch_private.torch_has_modes(), torch_private.torch_is_watching(), torch_private.torch_is_recording()
    assert found == expected


def test_functorch():
    def look(item):
        assert torch_private.is_transformed(item)
        assert torch_private.is_under_vmap(item)
        assert torch_private.within_transform(item).shape == (2, 3)
        assert torch_private.torch_is_recording()
        return item

    torch.vmap(look)(plain := torch.zeros(2, 3))
    assert not torch_private.is_transformed(plain)


def test_forward_ad_current_level():
    with torch.autograd.forward_ad.dual_level():
        assert torch_private.is_in_forward_mode()
    assert not torch_private.is_in_forward_mode()


def test_version():
    before = torch_private.version_of(whole := torch.zeros(3))
    whole[1:].add_(1)
    assert torch_private.version_of(whole) > before


def test_is_all_true():
    flags = torch.tensor([[True], [False]])
    assert not torch.vmap(lambda own: own if torch_private.is_all_true(own) else own & False)(flags).any()


def test_base():
    whole = torch.zeros(3)
    assert torch_private.base_of(whole[1:]) is torch_private.base_of(whole) is whole


@pytest.mark.parametrize("reentrant", [False, True])
def test_current_graph_task_id_and_the_frames_of_checkpointing(reentrant):
    recomputing = []

    def square(x):
        recomputing.append(torch_private.torch_recomputation() is not None)
        return x * x

    checkpoint(square, torch.ones((), requires_grad=True), use_reentrant=reentrant).backward()
    assert recomputing == [False, True]


def test_an_optimizers_hooks():
    optimizer = torch.optim.SGD([torch.zeros(1)])
    assert not torch_private.has_step_hooks(optimizer)
    for register in (optimizer.register_step_pre_hook, optimizer.register_step_post_hook):
        with register(print):
            assert torch_private.has_step_hooks(optimizer)
    optimizer.register_load_state_dict_pre_hook(print)
    optimizer.register_load_state_dict_post_hook(repr)
    assert torch_private.load_hooks(optimizer) == ([print], [repr])


def test_metadata():
    state = torch.nn.Linear(1, 1).state_dict()
    assert torch_private.is_from_state_dict(state)
    assert not torch_private.is_from_state_dict(dict(state))


@pytest.mark.parametrize(
    ("transform", "expected"), [("grad", (False, False)), ("jit", (True, False)), ("vmap", (True, True))]
)
def test_jaxs_traces_and_tracers(transform, expected):
    jax, found = import_jax(), []

    def look(x):
        found.append((jax_private.jax_is_recording(), jax_private.is_under_vmap(x)))
        return x.sum()

    getattr(jax, transform)(look)(jax.numpy.ones(2))
    assert found == [expected]
    assert not jax_private.jax_is_recording()


def test_buffer_callback():
    jax = import_jax()

    def double(context, result, given):
        np.asarray(result)[...] = 2 * np.asarray(given)

    x = jax.device_put(np.arange(3, dtype=np.float32), jax.devices("cpu")[0])
    assert jax_private.buffer_callback(double, jax.ShapeDtypeStruct(x.shape, x.dtype))(x).tolist() == [0, 2, 4]
