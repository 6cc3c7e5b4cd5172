"""gk.torch.AdamW, as PyTorch's tools use an optimizer."""

import copy
import io
import os
import subprocess
import sys
import tracemalloc
import weakref

import pytest

pytest.importorskip("torch")

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor

import gpukern as gk
from gpukern import backends
from gpukern.torch import AdamW
from tests.interop import optimizer_ranks
from tests.support import ROOT, reference

pytestmark = pytest.mark.frameworks
SHAPES = [(64, 96), (7,), (5, 3, 3), ()]
each_state = pytest.mark.parametrize("state_dtype", [None, "float32", "mxfp8"])


def parameters(dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype).requires_grad_() for shape in SHAPES]


def take_steps(optimizer, steps, scheduler=None, missing=lambda step, place: False, factor=1):
    """The gradients depend on the step alone. Returns the parameters."""
    params = [param for group in optimizer.param_groups for param in group["params"]]
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        for place, param in enumerate(params):
            grad = factor * torch.randn(param.shape, generator=generator).to(param.dtype)
            param.grad = None if missing(step, place) else grad
        optimizer.step()
        if scheduler:
            scheduler.step()
    return params


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def saved_and_loaded(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def test_float32_follows_pytorch_with_groups_a_scheduler_and_missing_gradients(backend):
    def run(kind):
        params = parameters(torch.float32)
        optimizer = kind(
            [{"params": params[:2]}, {"params": params[2:3], "weight_decay": 0.5, "maximize": True}], eps=0.1
        )
        optimizer.add_param_group({"params": params[3:]})
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20)
        take_steps(optimizer, range(12), scheduler, lambda step, place: place == step // 2)
        return params, optimizer.state_dict()["state"]

    torch.testing.assert_close(run(AdamW), run(torch.optim.AdamW), check_dtype=False)


@each_state
def test_every_backend_has_the_same_bits_with_mixed_dtypes_and_layouts(backend, state_dtype):
    def run():
        params = [*parameters(), *parameters(torch.float32)[1:2]]
        strided = parameters()[0].detach().T.requires_grad_()
        optimizer = AdamW([{"params": params}, {"params": [strided]}], 0.01, state_dtype=state_dtype, seed=5)
        return take_steps(optimizer, range(3), missing=lambda step, place: step == place == 1), optimizer.state_dict()[
            "state"
        ]

    got = run()
    with gk.use_backend("numpy"):
        assert_equal(got, run())


def test_it_is_adamw_step(backend):
    params, expected = parameters(), [param.detach() for param in parameters()]
    take_steps(AdamW([{"params": params[:1]}, {"params": params[1:]}], 0.01, seed=3), [0])
    m, v = ([torch.zeros_like(param) for param in expected] for _ in "mv")
    gk.rounding.adamw_step(expected, [param.grad for param in params], m, v, step=1, lr=0.01, rng=3)
    assert_equal(params, expected)
    assert params[0]._version > 0


def test_tensors_that_move_between_steps_are_followed(backend):
    expected, optimizer = take_steps(AdamW(parameters(), 0.01), range(3)), AdamW(parameters(), 0.01)
    params = take_steps(optimizer, [0])
    old, params[0].data = params[0].data, params[0].data.clone()
    take_steps(optimizer, [1])
    optimizer.state[params[1]]["exp_avg"] = optimizer.state[params[1]]["exp_avg"].clone()
    assert_equal(take_steps(optimizer, [2]), expected)
    assert not torch.equal(old, params[0])


@pytest.mark.parametrize(
    "change", [torch.Tensor.float, lambda grad: grad.T.contiguous().T, torch._neg_view, lambda grad: grad[:1]]
)
def test_a_long_list_that_differs_from_the_last_in_one_tensor(backend, change):
    def run(count):
        params, m, v = ([torch.ones(4, 4, dtype=torch.bfloat16) for _ in range(count)] for _ in range(3))
        grads = [torch.arange(16.0).view(4, 4).bfloat16() for _ in range(count)]
        gk.rounding.adamw_step(params, grads, m, v, step=1, lr=0.5, rng=0)
        grads[1] = change(grads[1])
        try:
            gk.rounding.adamw_step(params, grads, m, v, step=2, lr=0.5, rng=0)
        except (TypeError, ValueError) as error:
            return str(error)
        return m[1].tolist()

    assert run(12) == run(2)


def test_a_parameter_that_is_replaced_over_the_same_memory_is_followed(backend):
    expected, optimizer = take_steps(AdamW(parameters(), 0.01), range(2)), AdamW(parameters(), 0.01)
    old = take_steps(optimizer, [0])[0]
    new = optimizer.param_groups[0]["params"][0] = torch.nn.Parameter(old.data)
    optimizer.state[new] = optimizer.state.pop(old)
    assert_equal(take_steps(optimizer, [1]), expected)


def test_what_a_graph_captures_outlives_an_empty_group_and_a_step_without_gradients():
    optimizer = AdamW([{"params": []}, {"params": parameters()}])
    state = optimizer.state[take_steps(optimizer, [0])[0]]
    addresses = [tensor.data_ptr() for tensor in state.values()]
    take_steps(optimizer, range(1, 4), missing=lambda step, place: step == 2)
    assert [tensor.data_ptr() for tensor in state.values()] == addresses


@pytest.mark.native
def test_a_prepared_step_follows_gradients_that_move_and_a_strided_parameter():
    def run():
        strided = parameters()[0].detach().T.requires_grad_()
        optimizer = AdamW([{"params": parameters()}, {"params": [strided, *parameters()]}], 0.01)
        return take_steps(optimizer, range(4), missing=lambda step, place: step == place == 2)

    with gk.use_backend("native"):
        got = run()
    assert_equal(got, reference(run))


def test_a_gradient_that_waits_for_its_collective(backend):
    expected, optimizer = take_steps(AdamW(parameters(), 0.01), range(2)), AdamW(parameters(), 0.01)
    params = take_steps(optimizer, [0])
    for param, done in zip(params, expected, strict=True):
        param.grad = AsyncCollectiveTensor(done.grad)
    optimizer.step()
    assert_equal(params, expected)


@each_state
def test_a_resumed_run_is_the_unbroken_one(state_dtype):
    def new(**options):
        return AdamW(parameters(), 0.01, **options)

    expected, first = take_steps(new(state_dtype=state_dtype, seed=9), range(6)), new(state_dtype=state_dtype, seed=9)
    params = take_steps(first, range(3))
    second = AdamW([param.detach().clone().requires_grad_() for param in params])
    second.load_state_dict(saved_and_loaded(first.state_dict()))
    for resumed in (second, copy.deepcopy(first)):
        assert_equal(take_steps(resumed, range(3, 6)), expected)


def test_mxfp8_takes_two_bytes_and_a_sixteenth_for_a_matrix():
    optimizer = AdamW(parameters(), state_dtype="mxfp8")
    matrix, vector, *_ = take_steps(optimizer, [0])
    assert sum(tensor.nbytes for tensor in optimizer.state[matrix].values()) == matrix.numel() * (2 + 1 / 16) + 8
    assert optimizer.state[vector]["exp_avg"].dtype == torch.bfloat16


@pytest.mark.parametrize(("state_dtype", "tolerance"), [(None, 1e-6), ("mxfp8", 3e-3)])
def test_a_run_goes_on_from_pytorchs_state(state_dtype, tolerance):
    theirs = torch.optim.AdamW(parameters(torch.float32), 0.01)
    ours = AdamW(copy.deepcopy(take_steps(theirs, range(5))), state_dtype=state_dtype)
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(take_steps(ours, [5]), take_steps(theirs, [5]), rtol=0, atol=tolerance)


def test_no_step_blows_up_after_moments_that_underflowed_are_widened():
    narrow, wide = (torch.zeros(64, 64, requires_grad=True) for _ in range(2))
    narrow.grad, wide.grad = torch.tensor([1, 3e-6, 1e-6, 1e-5]).tile(64, 16), torch.zeros(64, 64)
    first, second = AdamW([narrow], 1.0, state_dtype="mxfp8"), AdamW([wide])
    first.step()
    saved = first.state_dict()
    assert ((saved["state"][0]["exp_avg_sq_root_codes"] == 0) & (saved["state"][0]["exp_avg_codes"] != 0)).sum() > 100
    del saved["param_groups"][0]["state_dtype"]
    second.load_state_dict(saved)
    second.step()
    assert 0.1 < wide.abs().max() < 1.5


def test_a_cleared_state_is_freed_and_starts_again(backend):
    optimizer = AdamW(parameters(), weight_decay=0)
    first = take_steps(optimizer, range(2))[0]
    moment = weakref.ref(optimizer.state[first]["exp_avg"])
    optimizer.state.clear()
    assert moment() is None
    take_steps(optimizer, range(1))
    assert optimizer.state[first]["step"] == 1


def test_a_gradient_with_no_memory_and_a_changed_state_dtype_are_refused(backend):
    param, flat = torch.zeros(64, requires_grad=True), torch.ones(128)
    optimizer, param.grad = AdamW([param]), flat[64:]
    optimizer.step()
    optimizer.param_groups[0]["state_dtype"] = "bfloat16"
    with pytest.raises(ValueError, match="cannot change once there is a state"):
        optimizer.step()
    optimizer.param_groups[0]["state_dtype"] = None
    flat.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="its storage was freed"):
        optimizer.step()


def test_grad_scaler(backend):
    def run(scaler, overflows):
        optimizer = AdamW(params := parameters(), 0.01)
        for overflow in overflows:
            optimizer.zero_grad()
            scaler.scale(sum(param.float().square().sum() for param in params)).backward()
            params[1].grad[0] *= torch.inf if overflow else 1
            scaler.step(optimizer)
            scaler.update()
        return params, optimizer.state_dict()["state"]

    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    assert_equal(run(scaler, [True, False, True, False]), run(torch.amp.GradScaler("cpu", enabled=False), [False] * 2))
    assert scaler.get_scale() == 256


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compile_and_a_closure():
    def run(wrap):
        optimizer = AdamW(params := parameters(), torch.tensor(0.01))

        def closure():
            optimizer.zero_grad()
            (loss := sum(param.float().sum() for param in params)).backward()
            return loss

        step = wrap(lambda: optimizer.step())
        losses = [optimizer.step(closure), step(), step()]
        return losses, params

    assert_equal(run(lambda step: torch.compile(step, backend="aot_eager")), run(lambda step: step))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_adamw_step_compiles_whole_and_once():
    def run(wrap):
        lists = [[param.detach().abs() for param in parameters()] for _ in range(4)]
        call = wrap(lambda step, lr: gk.rounding.adamw_step(*lists, step=step, lr=lr, rng=0))
        call(2, torch.tensor(0.1))
        with torch.compiler.set_stance("fail_on_recompile"):
            call(3, torch.tensor(0.2))
        return lists

    assert_equal(
        run(lambda call: torch.compile(call, fullgraph=True, dynamic=True, backend="aot_eager")), run(lambda call: call)
    )


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda param, state: setattr(param, "grad", param.grad.to_sparse()), TypeError, "parameter 1 has a sparse"),
        (lambda param, state: state.update(exp_avg=torch.zeros(8)), ValueError, r"exp_avg must have shape \(7,\)"),
        (lambda param, state: state.update(exp_avg=torch.zeros(7).long()), TypeError, "exp_avg must be of"),
        (lambda param, state: param.grad.untyped_storage().resize_(0), ValueError, "parameter 1 has no memory"),
        (lambda param, state: setattr(param, "data", param.data[:1].expand(7)), ValueError, "1 is a broadcast view"),
        (lambda param, state: state.pop("exp_avg_sq"), ValueError, "it has no exp_avg_sq"),
        (lambda param, state: state.update(exp_avg=state["exp_avg_sq"]), ValueError, "share memory"),
    ],
)
def test_a_refused_step_changes_no_group(backend, spoil, error, message):
    optimizer = AdamW([{"params": [param]} for param in parameters()], 0.1)
    params = take_steps(optimizer, [0])
    spoil(params[1], optimizer.state[params[1]])
    before = [param.detach().clone() for param in params]
    with pytest.raises(error, match=message):
        optimizer.step()
    assert_equal(params, before)
    assert optimizer.state[params[0]]["step"] == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state["state"][2].update(exp_avg=torch.zeros(3)), "the state of parameter 2 does not fit"),
        (lambda state: state["param_groups"][0].update(format_version=3), "has format version 3"),
        (lambda state: state["param_groups"][0].update(amsgrad=True), "amsgrad is not supported"),
        (lambda state: state["param_groups"][0]["params"].pop(), r"groups of \[3\] parameters"),
    ],
)
def test_a_refused_state_changes_nothing(spoil, message):
    other, optimizer = AdamW(parameters(), 0.5), AdamW(parameters(), 0.1)
    take_steps(other, [0])
    spoil(state := other.state_dict())
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(state)
    assert (optimizer.param_groups[0]["lr"], optimizer.state) == (0.1, {})


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_is_not_cast_into_narrower_moments(tmp_path):
    first, second = optimizer_ranks.new_model(), optimizer_ranks.new_model()
    optimizer_ranks.save(first, AdamW(first.parameters(), state_dtype="float32"), tmp_path)
    with pytest.raises(ValueError, match="saved with state_dtype='float32', and has since been cast"):
        optimizer_ranks.load(second, AdamW(second.parameters()), tmp_path)


@pytest.mark.parametrize("options", [{"lr": -1}, {"betas": (0.9, 1)}, {"state_dtype": "int8"}, {"seed": -1}], ids=str)
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must be"):
        AdamW([{"params": parameters(), **options}])


def test_long_work_on_numpy_suggests_native_and_needs_no_large_temporary(monkeypatch):
    said = []
    monkeypatch.setattr("gpukern.torch._adamw.suggest_native", lambda: said.append(backends.backend()))
    monkeypatch.setattr("gpukern.torch._adamw._LONG_WORK", 2**23)
    param = torch.zeros(2**22, dtype=torch.bfloat16, requires_grad=True)
    param.grad, optimizer = torch.ones_like(param), AdamW([param])
    with gk.use_backend("numpy"):
        optimizer.step()
        assert not said
        tracemalloc.start()
        optimizer.step()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert said == ["numpy"]
    assert peak < param.nbytes


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_saved_on_two_processes_and_resumed_on_one(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    commands = [[sys.executable, "-m", optimizer_ranks.__name__, tmp_path, str(rank)] for rank in range(2)]
    processes = [subprocess.Popen(command, cwd=ROOT, env=environment) for command in commands]
    try:
        assert [process.wait(180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for state_dtype in optimizer_ranks.STATE_DTYPES:
        runs = []
        for first_step in (0, optimizer_ranks.SAVED_STEP):
            model = optimizer_ranks.new_model()
            # The resumed run takes its seed from the checkpoint.
            optimizer = AdamW(model.parameters(), 0.01, state_dtype=state_dtype, seed=0 if first_step else 7)
            if first_step:
                optimizer_ranks.load(model, optimizer, tmp_path / state_dtype)
            optimizer_ranks.take_steps(model, optimizer, range(first_step, 6))
            runs.append((model.state_dict(), optimizer.state_dict()["state"]))
        assert_equal(*runs)
