"""`gk.torch.StochasticRounding`, against the optimizers that it wraps on float32 weights."""

import copy
import functools
import signal

import pytest

pytest.importorskip("torch")

import torch
from torch import optim
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict
from torch.optim.optimizer import register_optimizer_step_post_hook

from gpukern import Key
from gpukern.rounding import stochastic_add
from gpukern.torch import StochasticRounding, _stochastic_rounding
from tests.stored import through_torch
from tests.support import DATA, SIGMAS

pytestmark = pytest.mark.frameworks
SHAPES = [(16, 24), (40, 8), (3, 5)]
MOMENTUM = functools.partial(optim.SGD, momentum=0.9, weight_decay=0.1)


class Coupled(optim.Optimizer):
    """Its step depends on all the weights and gradients, and it keeps state in a list and in its group."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "distance": 1.0})

    def step(self, closure=None):
        params = [param for group in self.param_groups for param in group["params"]]
        norm = sum(param.grad.square().sum() + param.square().mean() for param in params).sqrt()
        for group in self.param_groups:
            group["distance"] += 1 / norm.item()
            for param in group["params"]:
                if not (state := self.state[param]):
                    state.update(total=torch.zeros_like(param), factors=[param.new_zeros(len(param))])
                state["total"] += param.grad / norm
                state["factors"][0] += param.grad.square().sum(1) / 7
                param.data -= group["lr"] * group["distance"] * state["total"]


LISTED = {name: getattr(optim, name) for name in _stochastic_rounding._PYTORCHS} | {
    "SGD with momentum": MOMENTUM,
    "fused Adam": functools.partial(optim.Adam, fused=True, amsgrad=True),
    "foreach AdamW": functools.partial(optim.AdamW, foreach=True),
}
UNLISTED = {"coupled": Coupled, "ASGD": optim.ASGD, "Adafactor": optim.Adafactor}
KINDS = LISTED | UNLISTED


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    monkeypatch.setattr(_stochastic_rounding, "_LEAST_BUCKET_VALUES", 400)


def noise(shape, seed):
    """Values that bfloat16 and float16 both hold."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).half().bfloat16()


def weights(dtype=torch.bfloat16, shapes=SHAPES):
    return [torch.nn.Parameter(noise(shape, place).to(dtype)) for place, shape in enumerate(shapes)]


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def run(optimizer, steps):
    for step in steps:
        for place, param in enumerate(params_of(optimizer)):
            param.grad = noise(param.shape, 100 * step + place + 10).to(param)
        optimizer.step()
    return params_of(optimizer)


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def assert_rounded(narrow, wide):
    """Each value is one of the two that lie beside the float32 one."""
    below, above = (narrow.nextafter(torch.full_like(narrow, end)).float() for end in (-torch.inf, torch.inf))
    assert ((below < wide) & (wide < above)).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", KINDS)
def test_each_step_is_the_float32_one_rounded(name, dtype):
    ours, exact = StochasticRounding(KINDS[name](weights(dtype), 0.05)), KINDS[name](weights(torch.float32), 0.05)
    for step in range(3):
        for param, twin in zip(run(ours, [step]), run(exact, [step]), strict=True):
            assert param.dtype == param.grad.dtype == dtype
            assert_rounded(param, twin)
            twin.data.copy_(param)
            assert ours.state[param].keys() == exact.state[twin].keys() | {"rounding_step"}
            for key, wide in exact.state[twin].items():
                if name in LISTED and wide.ndim:
                    assert ours.state[param][key].dtype == torch.bfloat16
                    assert_rounded(ours.state[param][key], wide)
                    wide.copy_(ours.state[param][key])
                else:
                    assert_equal(ours.state[param][key], wide)


def test_small_updates_add_up_in_the_weights_and_the_state():
    ends = []
    for dtype, wrap in ((torch.float32, lambda own: own), (torch.bfloat16, StochasticRounding)):
        params = [torch.ones(4000, dtype=dtype, requires_grad=True) for _ in range(2)]
        optimizer = wrap(optim.RMSprop(params, 1e-4, alpha=0.999))
        for step in range(40):
            for param in params:
                param.grad = torch.full_like(param, 0.0 if step % 10 else 1.0)
            optimizer.step()
        ends.append([own.detach().double() for p in params for own in (p, optimizer.state[p]["square_avg"])])
    for exact, got in zip(*ends, strict=True):
        assert abs(got.mean() - exact.mean()) < SIGMAS * got.std() / 4000**0.5
    # Each tensor has noise of its own.
    assert (torch.corrcoef(torch.stack(ends[1])) - torch.eye(4)).abs().max() < 0.1


def test_the_noise_follows_the_seed_and_not_the_buckets_or_the_groups(monkeypatch, backend):
    expected = run(StochasticRounding(MOMENTUM(weights(), 0.01), seed=5), range(2))
    assert not torch.equal(run(StochasticRounding(MOMENTUM(weights(), 0.01)), range(2))[0], expected[0])
    monkeypatch.setattr(_stochastic_rounding, "_LEAST_BUCKET_VALUES", 10**6)
    first, *others = weights()
    optimizer = StochasticRounding(MOMENTUM([first], 0.01), seed=5)
    optimizer.add_param_group({"params": others})
    assert_equal(run(optimizer, range(2)), expected)


def test_only_a_bucket_has_float32_copies_at_a_time(monkeypatch):
    optimizer, held = StochasticRounding(MOMENTUM(weights(), 0.01)), []
    run(optimizer, [0])

    def look(*_):
        tensors = [twin.tensor for twin in optimizer._twins.values()]
        tensors += [state["momentum_buffer"] for state in optimizer.state.values()]
        held.append(sum(own.untyped_storage().nbytes() // 4 for own in tensors if own.dtype == torch.float32))

    with register_optimizer_step_post_hook(look):
        run(optimizer, [1])
    assert held == [2 * 384 + 2, 2 * 335 + 1, 3]


@pytest.mark.parametrize(
    ("kind", "dtype", "asked", "stored"),
    [
        (MOMENTUM, torch.bfloat16, "float32", torch.float32),
        (MOMENTUM, torch.float32, None, torch.float32),
        (MOMENTUM, torch.float32, torch.bfloat16, torch.bfloat16),
        (functools.partial(optim.RMSprop, centered=True), torch.bfloat16, None, torch.float32),
        (optim.Adagrad, torch.bfloat16, "float32", torch.float32),
        (optim.ASGD, torch.bfloat16, "bfloat16", torch.bfloat16),
    ],
)
def test_state_dtype_holds_through_a_step_and_a_load(kind, dtype, asked, stored):
    optimizer, loaded = (StochasticRounding(kind(weights(dtype), 0.01), state_dtype=own) for own in (asked, None))
    run(optimizer, range(2))
    loaded.load_state_dict(optimizer.state_dict())
    assert_equal(loaded.state_dict()["state"], optimizer.state_dict()["state"])
    run(loaded, [2])
    assert {own.dtype for state in loaded.state.values() for own in state.values() if getattr(own, "ndim", 0)} == {
        stored
    }


def test_float32_weights_are_stepped_as_without_it():
    assert_equal(*(run(wrap(optim.Adam(weights(torch.float32))), range(3)) for wrap in (StochasticRounding, copy.copy)))


@pytest.mark.parametrize("name", ["SGD", "Muon", "NAdam", "Adagrad", *UNLISTED])
def test_a_resumed_or_copied_run_has_the_same_bits(name):
    optimizer = StochasticRounding(KINDS[name](weights(), 0.01), seed=3)
    resumed = StochasticRounding(KINDS[name](copy.deepcopy(run(optimizer, range(2))), 0.5))
    resumed.load_state_dict(through_torch(optimizer.state_dict()))
    for other in (resumed, copy.deepcopy(optimizer), optimizer):
        run(other, range(2, 4))
        assert_equal(params_of(other), params_of(resumed))
        assert_equal(other.state_dict()["state"], resumed.state_dict()["state"])


@pytest.mark.parametrize("name", ["Adagrad", "SGD with momentum"])
@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_restores_the_count_of_steps(name, tmp_path):
    models = [torch.nn.ParameterList(weights()) for _ in range(2)]
    first, resumed = (StochasticRounding(KINDS[name](model.parameters(), 0.01)) for model in models)
    run(first, range(2))
    checkpoint.save(get_optimizer_state_dict(models[0], first), checkpoint_id=tmp_path)
    checkpoint.load(saved := get_optimizer_state_dict(models[1], resumed), checkpoint_id=tmp_path)
    set_optimizer_state_dict(models[1], resumed, saved)
    models[1].load_state_dict(models[0].state_dict())
    assert_equal(run(resumed, [2]), run(first, [2]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_load_through_the_wrapped_optimizer_does_not_leave_its_state_narrow(dtype):
    optimizer = StochasticRounding(MOMENTUM(weights(dtype), 0.01), state_dtype="float32")
    run(optimizer, [0])
    optimizer.optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.state[run(optimizer, [1])[0]]["momentum_buffer"].dtype == torch.float32


def test_a_parameter_with_no_gradient_counts_a_step_only_if_it_moves():
    class Shrinking(optim.Adam):
        def step(self):
            super().step()
            self.param_groups[0]["params"][1].mul_(0.999)

    optimizer = StochasticRounding(Shrinking(params := weights()))
    params[0].grad = torch.ones_like(params[0])
    optimizer.step()
    assert [optimizer.state.get(param, {}).get("rounding_step") for param in params] == [1, 1, None]
    assert_rounded(params[1], weights()[1].float() * 0.999)


def test_two_parameters_on_one_memory_are_refused_before_any_weight_changes():
    params = weights()
    with pytest.raises(ValueError, match="parameters 2 and 3 share memory"):
        run(StochasticRounding(optim.SGD([*params, torch.nn.Parameter(params[2].data)], 0.1)), [0])
    assert_equal(params, weights())


@pytest.mark.parametrize("table", [set, dict.fromkeys, lambda params: set(map(id, params))])
def test_an_optimizer_that_looks_its_parameters_up_is_refused(table):
    optimizer = Coupled(params := weights(), 0.01)
    optimizer.without_decay = table(params[1:])
    with pytest.raises(TypeError, match="looks its parameters up in its `without_decay`"):
        StochasticRounding(optimizer)


def test_a_state_of_format_version_1_goes_on_with_the_bits_that_it_had():
    saved = torch.load(DATA / "stochastic_rounding_v1.pt")
    optimizer = StochasticRounding(MOMENTUM(saved["weights"], 1.0))
    optimizer.load_state_dict(saved["optimizer"])
    for param, grad in zip(saved["weights"], saved["grads"], strict=True):
        param.grad = grad
    optimizer.step()
    assert_equal(saved["weights"], saved["next weights"])


@pytest.mark.parametrize(("kind", "stored"), [(optim.Adam, torch.bfloat16), (Coupled, torch.float32)])
def test_the_bare_optimizers_state_is_taken_over(kind, stored):
    bare, loaded = kind(weights(), 0.01), StochasticRounding(kind(weights(), 0.5), seed=4)
    key = "total" if kind is Coupled else "exp_avg"
    with torch.no_grad():
        expected = bare.state[run(bare, [0])[0]][key].to(stored)
    loaded.load_state_dict(bare.state_dict())
    assert (loaded.param_groups[0]["lr"], loaded.param_groups[0]["rounding_seed"]) == (0.01, 4)
    for optimizer in (loaded, StochasticRounding(bare)):
        assert_equal(optimizer.state[params_of(optimizer)[0]][key], expected)
        assert optimizer.state[run(optimizer, [1])[0]]["rounding_step"] == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda saved: saved["param_groups"][0].update(rounding_version=2), "format version 2"),
        (lambda saved: saved["param_groups"][0].update(rounding_state_dtype="mxfp8"), "state_dtype"),
        (lambda saved: saved["param_groups"][0]["params"].pop(), "groups of"),
        (lambda saved: saved["state"][2].update(rounding_step=-1), "rounding_step of parameter 2"),
        (lambda saved: saved["state"][2].update(momentum_buffer=torch.zeros(5)), r"must have shape \(3, 5\)"),
        # As a distributed checkpoint leaves it, which fills the optimizer's own tensors.
        (lambda saved: saved["param_groups"][0].update(rounding_state_dtype="float32"), "has since been cast"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(spoil, message):
    optimizer, untouched = (StochasticRounding(MOMENTUM(weights(), 0.01)) for _ in range(2))
    run(optimizer, [0])
    spoil(saved := optimizer.state_dict())
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(saved)
    assert_equal(run(optimizer, [1]), run(untouched, range(2)))


@pytest.mark.parametrize("of_the_wrapped", [False, True])
def test_a_scheduler_sets_the_rate_also_after_a_load(of_the_wrapped):
    param = torch.zeros(4, dtype=torch.bfloat16, requires_grad=True)
    optimizer = StochasticRounding(inner := optim.SGD([param], 1.0))
    scheduler = optim.lr_scheduler.ExponentialLR(inner if of_the_wrapped else optimizer, 0.5)
    for _ in range(3):
        param.grad = torch.ones_like(param)
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        scheduler.step()
    assert param.tolist() == [-1.75] * 4


def test_a_closure_sees_the_narrow_weights_once():
    model, calls = torch.nn.Linear(30, 30).bfloat16(), []
    optimizer, before = StochasticRounding(optim.SGD(model.parameters(), 0.5)), model.bias.detach().clone()

    def closure():
        optimizer.zero_grad()
        calls.append(model(torch.ones(30, dtype=torch.bfloat16)).sum())
        calls[-1].backward()
        return calls[-1]

    with torch.no_grad():
        assert [optimizer.step(closure)] == calls
    assert_rounded(model.bias, before.float() - 0.5)


def test_hooks_run_once_and_the_wrapped_optimizers_see_all_its_parameters():
    optimizer, seen = StochasticRounding(optim.SGD(weights(), 0.01)), []
    optimizer.register_step_pre_hook(lambda own, *_: seen.append([param.dtype for param in params_of(own)]))
    optimizer.optimizer.register_step_pre_hook(lambda own, *_: seen.append([param.dtype for param in params_of(own)]))
    optimizer.register_state_dict_post_hook(lambda _, saved: saved | {"note": saved["state"][0]["rounding_step"]})
    optimizer.register_load_state_dict_pre_hook(lambda _, saved: seen.append(saved["note"]))
    optimizer.register_load_state_dict_post_hook(lambda _: seen.append("loaded"))
    run(optimizer, [0])
    optimizer.load_state_dict(optimizer.state_dict())
    assert seen == [[torch.bfloat16] * 3, [torch.float32] * 3, 1, "loaded"]


def test_an_optimizer_inside_the_wrapped_one_keeps_its_state():
    class Outer(optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {})
            self.inner = MOMENTUM(self.param_groups, 0.05)

        def step(self):
            self.inner.step()

        def __getstate__(self):
            return super().__getstate__() | {"inner": self.inner}

    optimizer, flat = StochasticRounding(Outer(weights())), MOMENTUM(weights(), 0.05)
    assert_equal(run(optimizer, range(3)), run(StochasticRounding(flat, state_dtype="float32"), range(3)))
    assert len(optimizer.inner.state) == 3
    assert_equal(run(copy.deepcopy(optimizer), [3]), run(optimizer, [3]))


def test_odd_parameters_and_missing_or_sparse_gradients():
    params = weights(shapes=[(), (0, 4), (2, 3, 4, 5), (6, 2), (5,)])
    params[2].data = params[2].data.to(memory_format=torch.channels_last)
    optimizer, before = StochasticRounding(optim.SGD(params, 0.01, 0.9)), [p.detach().float() for p in params]
    for param in params[:-1]:
        param.grad = torch.ones_like(param)
    params[3].grad = params[3].grad.to_sparse()
    optimizer.step()
    for param, old in zip(params[:-1], before, strict=False):
        assert_rounded(param, old - 0.01)
    assert_equal(params[-1].float(), before[-1])
    assert params[-1] not in optimizer.state


def test_a_step_invalidates_a_graph_that_saved_the_weights():
    optimizer = StochasticRounding(optim.SGD(params := weights(), 0.01))
    loss = params[0].square().sum()
    run(optimizer, [0])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_compiled_step_and_a_compiled_list_have_the_eager_bits():
    def train(compiled):
        optimizer = StochasticRounding(MOMENTUM(params := weights(), 0.01))
        run(optimizer, [0])

        @torch.no_grad()
        def step():
            optimizer.step()
            stochastic_add(params, [param.grad for param in params], -0.01, rng=Key(3), out=params)

        (torch.compile(step, backend="aot_eager") if compiled else step)()
        return params

    assert_equal(train(True), train(False))


def test_a_step_that_raises_changes_no_weight():
    optimizer, untouched = (StochasticRounding(optim.Adam(weights(), 0.01)) for _ in range(2))
    last = run(optimizer, [0])[-1]
    last.grad = last.grad.to_sparse()
    with pytest.raises(RuntimeError, match="sparse"):
        optimizer.step()
    assert_equal(run(optimizer, [1]), run(untouched, range(2)))


def test_ctrl_c_waits_for_the_last_bucket():
    optimizer, untouched = (StochasticRounding(MOMENTUM(weights(), 0.01)) for _ in range(2))
    interrupt = register_optimizer_step_post_hook(lambda *_: signal.raise_signal(signal.SIGINT))
    with interrupt, pytest.raises(KeyboardInterrupt):
        run(optimizer, [0])
    assert_equal(params_of(optimizer), run(untouched, [0]))


def test_an_optimizer_that_holds_views_of_the_weights_is_refused():
    class WithViews(optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.0})
            self.views = [param.data.view(-1) for param in params]

        def step(self):
            for view in self.views:
                view -= self.param_groups[0]["lr"]

    optimizer = StochasticRounding(WithViews(weights()))
    run(optimizer, [0])
    optimizer.param_groups[0]["lr"] = 0.5
    with pytest.raises(TypeError, match="references of its own"):
        run(optimizer, [1])
    assert_equal(params_of(optimizer), weights())


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: StochasticRounding(weights()), TypeError, "must be a torch.optim.Optimizer"),
        (lambda: StochasticRounding(optim.LBFGS(weights())), TypeError, "calls its closure"),
        (lambda: StochasticRounding(StochasticRounding(optim.SGD(weights()))), TypeError, "already"),
        (lambda: StochasticRounding(optim.SGD(weights(), differentiable=True)), ValueError, "differentiable"),
        (lambda: StochasticRounding(optim.SGD(weights()), state_dtype="float16"), ValueError, "state_dtype"),
        (lambda: StochasticRounding(optim.SGD(weights()), seed=-1), ValueError, "seed"),
    ],
)
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make()
