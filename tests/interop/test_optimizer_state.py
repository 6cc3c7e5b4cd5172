"""gk.torch.AdamW's moments: their precision, and what becomes of them in other hands."""

import copy

import pytest

pytest.importorskip("torch")

import torch
from torch.distributed import checkpoint
from torch.distributed.checkpoint import state_dict as distributed
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from gpukern.torch import AdamW
from tests.interop.test_optimizer import assert_equal, parameters, saved_and_loaded, take_steps
from tests.stored import FOLDER
from tools import save_optimizers

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore:torch.distributed is disabled")]


def moved(kind, grads, dtype=torch.float32, **options):
    param = torch.zeros(grads[0].shape, dtype=dtype, requires_grad=True)
    optimizer = kind([param], **options)
    for grad in grads:
        param.grad = grad.to(dtype)
        optimizer.step()
    return param.detach().float().clone(), optimizer


def resumed(optimizer, saved):
    other = AdamW([param.detach().clone().requires_grad_() for param in optimizer.param_groups[0]["params"]])
    other.load_state_dict(saved)
    return other


@pytest.mark.parametrize("size", [1e-4, 1e3])
def test_float16_weights_move_as_float32_ones(backend, size):
    got, optimizer = moved(AdamW, [torch.full((512,), size)] * 100, torch.float16)
    assert got.mean() == pytest.approx(-0.1, rel=0.01)
    assert optimizer.state_dict()["state"][0]["exp_avg_sq"].dtype == torch.bfloat16


def test_quiet_weights_move_as_far_under_mxfp8(backend):
    grad = torch.tensor([1e-3, 1e-4, 1e-5, 1e-6]).repeat_interleave(1024).view(4, -1)
    grad[:, ::32] = 1
    got, right = moved(AdamW, [grad] * 60, state_dtype="mxfp8")[0], moved(torch.optim.AdamW, [grad] * 60)[0]
    torch.testing.assert_close(got.mean(1), right.mean(1), rtol=0.05, atol=0)


@pytest.mark.parametrize("state_dtype", [None, "bfloat16", "mxfp8"])
def test_one_huge_gradient(backend, state_dtype):
    grads = torch.ones(4, 64, 64)
    grads[1, 0, 0] = 2e19
    got, right = moved(AdamW, grads, state_dtype=state_dtype)[0], moved(torch.optim.AdamW, grads)[0]
    torch.testing.assert_close(got, right, rtol=0.2, atol=0)


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
def test_pytorch_does_not_take_codes_for_values(options):
    ours = AdamW(parameters(), state_dtype="mxfp8")
    params = take_steps(ours, range(2))
    saved = saved_and_loaded(ours.state_dict())
    saved["param_groups"][0] |= options
    theirs, before = torch.optim.AdamW(params, **options), copy.deepcopy(params)
    theirs.load_state_dict(saved)
    with pytest.raises(KeyError, match="exp_avg_sq"):
        theirs.step()
    assert_equal(params, before)


def model_with(kind, **options):
    torch.manual_seed(0)
    model = torch.nn.Linear(64, 64)
    return model, kind(model.parameters(), **options)


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("floats", [torch.optim.AdamW, AdamW])
@pytest.mark.parametrize("order", [1, -1])
def test_a_distributed_checkpoint_does_not_mix_codes_and_floats(tmp_path, order, floats, partial):
    first, second = [model_with(AdamW, state_dtype="mxfp8"), model_with(floats)][::order]
    take_steps(first[1], range(2))
    checkpoint.save(distributed.get_optimizer_state_dict(*first), checkpoint_id=tmp_path)
    planner = checkpoint.DefaultLoadPlanner(allow_partial_load=partial)
    with pytest.raises(checkpoint.CheckpointException, match=r"Size mismatch|Missing key"):
        checkpoint.load(distributed.get_optimizer_state_dict(*second), checkpoint_id=tmp_path, planner=planner)


@pytest.mark.parametrize("order", [1, -1])
def test_a_whole_state_that_is_laid_over_another_kind_wins(order):
    first, second = [model_with(AdamW, state_dtype="mxfp8"), model_with(AdamW)][::order]
    take_steps(first[1], range(5))
    second[0].load_state_dict(first[0].state_dict())
    options, saved = distributed.StateDictOptions(full_state_dict=True), distributed.get_optimizer_state_dict(*first)
    distributed.set_optimizer_state_dict(*second, copy.deepcopy(saved), options=options)
    torch.testing.assert_close(take_steps(second[1], [5]), take_steps(first[1], [5]), rtol=0, atol=3e-4)


def version_1(name):
    """A model with the parameters of a saved run, the state as a distributed checkpoint names it, and the record."""
    record = torch.load(FOLDER / f"adamw_{name}.pt")
    saved = copy.deepcopy(record["state_dict"])
    saved["state"] = {str(key): state for key, state in saved["state"].items()}
    for group in saved["param_groups"]:
        group["params"] = list(map(str, group["params"]))
    return torch.nn.ParameterList(param.clone() for param in record["params"]), saved, record


def assert_goes_on_alike(model, optimizer, record):
    save_optimizers.take_steps(optimizer, save_optimizers.NEXT_STEPS)
    for before, after, expected in zip(record["params"], model, record["next_params"], strict=True):
        assert (after - expected).float().norm() < 0.1 * (expected - before).float().norm()


def test_a_distributed_checkpoint_of_version_1_mxfp8_loads_through_one_file(tmp_path):
    model, saved, record = version_1("mxfp8")
    checkpoint.save(saved, checkpoint_id=tmp_path / "folder")
    # Its codes are cast to floats here, and its scales left behind.
    optimizer = save_optimizers.optimizer_of(list(model))
    checkpoint.load(cast := distributed.get_optimizer_state_dict(model, optimizer), checkpoint_id=tmp_path / "folder")
    with pytest.raises(ValueError, match="dcp_to_torch_save"):
        distributed.set_optimizer_state_dict(model, optimizer, cast)

    dcp_to_torch_save(tmp_path / "folder", tmp_path / "file")
    optimizer = save_optimizers.optimizer_of(list(model), state_dtype="mxfp8")
    options = distributed.StateDictOptions(full_state_dict=True)
    distributed.set_optimizer_state_dict(model, optimizer, torch.load(tmp_path / "file"), options=options)
    assert_goes_on_alike(model, optimizer, record)


def test_a_distributed_checkpoint_of_float16_moments_loads(tmp_path):
    model, saved, record = version_1("none_float16")
    checkpoint.save(saved, checkpoint_id=tmp_path)
    optimizer = save_optimizers.optimizer_of(list(model))
    checkpoint.load(loaded := distributed.get_optimizer_state_dict(model, optimizer), checkpoint_id=tmp_path)
    distributed.set_optimizer_state_dict(model, optimizer, loaded)
    assert_goes_on_alike(model, optimizer, record)


@pytest.mark.parametrize("name", ["mxfp8", "none_float16"])
def test_a_whole_optimizer_of_version_1_is_converted_as_it_is_unpickled(name):
    model, saved, record = version_1(name)
    groups = [group | {"params": [param]} for group, param in zip(saved["param_groups"], model, strict=True)]
    state = {"defaults": groups[0].copy(), "state": dict(zip(model, saved["state"].values(), strict=True))}
    del state["defaults"]["params"]
    optimizer = AdamW.__new__(AdamW)
    optimizer.__setstate__(state | {"param_groups": groups})
    optimizer.add_param_group({"params": []})
    assert {group["format_version"] for group in optimizer.state_dict()["param_groups"]} == {2}
    assert_goes_on_alike(model, optimizer, record)


@pytest.mark.parametrize("state_dtype", [None, "float32", "mxfp8"])
@pytest.mark.parametrize(("dtype", "reloaded"), [(torch.float16, True), (torch.float16, False), (torch.bfloat16, True)])
def test_a_state_that_was_halved_to_save_room_goes_on(state_dtype, dtype, reloaded):
    """In float16, v underflows for the first rows and overflows for the last."""
    grad = torch.tensor([1e-5, 1e-3, 1, 1e4]).repeat_interleave(1024).view(4, -1)
    before, optimizer = moved(AdamW, [grad] * 10, state_dtype=state_dtype)
    saved = optimizer.state_dict()
    saved["state"][0].update({key: tensor.to(dtype) for key, tensor in saved["state"][0].items()})
    optimizer = resumed(optimizer, saved_and_loaded(saved)) if reloaded else optimizer
    (param,) = optimizer.param_groups[0]["params"]
    param.grad = grad
    optimizer.step()
    torch.testing.assert_close((param - before).mean(1), torch.full((4,), -1e-3), rtol=0.1, atol=0)


@pytest.mark.parametrize("state_dtype", [None, "mxfp8"])
def test_rows_that_are_pruned_with_their_state_step_and_resume(backend, state_dtype):
    whole, pruned = (AdamW(parameters()[:1], 0.01, state_dtype=state_dtype) for _ in range(2))
    (right,), (param,) = take_steps(whole, range(2)), take_steps(pruned, range(2))
    param.data, param.grad = param.data[:20].clone(), param.grad[:20].clone()
    state = pruned.state[param]
    state.update({key: tensor[torch.arange(20)] for key, tensor in state.items() if tensor.ndim})
    other = resumed(pruned, saved_and_loaded(pruned.state_dict()))
    (twin,) = other.param_groups[0]["params"]
    twin.grad = param.grad
    for optimizer in whole, pruned, other:
        optimizer.step()
    assert_equal([param, twin], [right[:20]] * 2)


def test_rows_that_are_added_with_their_state_step():
    optimizer = AdamW([torch.zeros(40, 64, requires_grad=True)], state_dtype="mxfp8")
    (param,) = take_steps(optimizer, [0])
    param.data, param.grad = param.data.repeat(2, 1), param.grad.repeat(2, 1)
    optimizer.state[param].update({key: own.repeat(2, 1) for key, own in optimizer.state[param].items() if own.ndim})
    optimizer.step()
    torch.testing.assert_close(param, -2e-3 * param.grad.sign(), rtol=0.02, atol=0)


def test_codes_that_were_scaled_as_if_they_were_values_are_refused():
    optimizer = AdamW(parameters(), state_dtype="mxfp8")
    take_steps(optimizer, [0])
    saved = copy.deepcopy(optimizer.state_dict())
    saved["state"][0]["exp_avg_codes"] = saved["state"][0]["exp_avg_codes"] * 0.5
    with pytest.raises(TypeError, match="exp_avg_codes must hold bytes"):
        resumed(optimizer, saved)


@pytest.mark.parametrize("scaled", [False, True])
def test_a_trainer_that_clips_unless_the_optimizer_unscales(backend, scaled):
    """As Lightning's MixedPrecision does for "bf16-mixed" and for "16-mixed"."""

    def run(kind):
        optimizer = kind(params := parameters(torch.float32), 0.01, eps=0.1)
        scaler = torch.amp.GradScaler("cpu", enabled=scaled)
        scaler.scale(sum(param.square().sum() for param in params)).backward()
        assert not getattr(optimizer, "_step_supports_amp_scaling", False)
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(params, 1.0)
        scaler.step(optimizer)
        return params

    torch.testing.assert_close(run(AdamW), run(torch.optim.AdamW))


@pytest.mark.parametrize("unscaled_first", [False, True])
def test_gradients_are_unscaled_after_grad_scalers_step(unscaled_first):
    params = [torch.zeros(3, dtype=dtype, requires_grad=True) for dtype in (torch.float32, torch.bfloat16)]
    optimizer, scaler = AdamW(params), torch.amp.GradScaler("cpu")
    scaler.scale(3 * sum(param.sum() for param in params)).backward()
    if unscaled_first:
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    assert [param.grad.tolist() for param in params] == [[3, 3, 3]] * 2


def test_grad_scaler_leaves_float16_gradients_to_the_kernel(backend):
    param, scaler = torch.zeros(512, dtype=torch.float16, requires_grad=True), torch.amp.GradScaler("cpu", 1024)
    scaler.scale(1e-8 * param.float().sum()).backward()
    scaler.step(AdamW([param], 1.0))
    assert param.float().mean().item() == pytest.approx(-0.5, rel=0.01)
