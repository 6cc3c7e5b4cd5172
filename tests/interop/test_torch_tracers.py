"""Every example under each of PyTorch's tracers gives the eager bits, on other values than it was traced with."""

import io
import logging
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch._dynamo.testing import CompileCounter
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import gpukern as gk
from gpukern._core.operation import OPS
from tests.calls import BY_NAME, ELEMENTWISE, ROWWISE, VECTOR, arrays_of, positive
from tests.interop.frameworks import TRACEABLE, X, expected_at, from_torch, other_values, to_torch, with_step
from tests.support import ROOT, assert_same_bits

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")]
# vmap cannot map these, which write lists.
IN_PLACE = ("adamw_step", "add lists in place")
KEYED = {name: own for name, own in TRACEABLE.items() if "rng" in own.options and not name.startswith(IN_PLACE)}
each_example = pytest.mark.parametrize("example", TRACEABLE.values(), ids=list(TRACEABLE))


@pytest.fixture(autouse=True)
def quietly_on_the_host(monkeypatch):
    # With pytest's handler on it, this logger would format every graph.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "addHandler", lambda _: None)
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    with gk.use_backend("numpy"):
        yield


def tensors(step, arrays):
    return torch.tensor(step), *map(to_torch, arrays)


def assert_runs_afresh(traced, example):
    arrays = other_values(example)
    results = traced(*tensors(6, arrays))
    assert_same_bits([from_torch(r) if torch.is_tensor(r) else r for r in results], expected_at(example, 6, arrays))


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *given):
        return self.function(*given)


def gives_numpy_bfloat16(example):
    """Dynamo has no such array, so that call needs `out`."""
    return not example.arrays and any(result.dtype.name == "bfloat16" for result in arrays_of(example.run()))


@each_example
def test_compile_with_dynamic_shapes(example):
    compiled = torch.compile(
        with_step(example), fullgraph=not gives_numpy_bfloat16(example), dynamic=True, backend="aot_eager"
    )
    compiled(*tensors(5, example.arrays))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_runs_afresh(compiled, example)


def test_inductor():
    """All in one graph, since starting the compiler is what takes the time."""
    examples = [example for example in TRACEABLE.values() if not gives_numpy_bfloat16(example)]
    calls = [with_step(example) for example in examples]
    compiled = torch.compile(lambda given: [call(*own) for call, own in zip(calls, given, strict=True)], fullgraph=True)
    compiled([tensors(5, example.arrays) for example in examples])
    with torch.compiler.set_stance("fail_on_recompile"):
        results = compiled([tensors(6, other_values(example)) for example in examples])
    for example, own in zip(examples, results, strict=True):
        assert_runs_afresh(lambda *_, own=own: own, example)


@each_example
def test_export(example):
    exported = torch.export.export(Module(with_step(example)), tensors(5, example.arrays))
    assert_runs_afresh(exported.module(), example)


@each_example
@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_make_fx(example, mode):
    traced = make_fx(with_step(example), tracing_mode=mode)(*tensors(5, example.arrays))
    assert_runs_afresh(traced, example)


@each_example
def test_meta_and_fake_tensors_give_the_shapes_and_dtypes(example):
    wanted = [(result.shape, result.dtype.name) for result in expected_at(example, 5, example.arrays)]
    given = tensors(5, example.arrays)
    meta = with_step(example)(*(tensor.to("meta") for tensor in given))
    with FakeTensorMode() as mode:
        fake = with_step(example)(*map(mode.from_tensor, given))
    assert all(result.is_meta for result in meta)
    for results in (meta, fake):
        assert [(tuple(r.shape), str(r.dtype).removeprefix("torch.")) for r in results] == wanted


class Calls(TorchDispatchMode):
    """The first call of each of gpukern's operators."""

    def __init__(self):
        super().__init__()
        self.found = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "gpukern":
            self.found.setdefault(operator, args)
        return operator(*args, **(kwargs or {}))


def test_opcheck():
    with Calls() as calls:
        for example in TRACEABLE.values():
            example.run(to_torch)
        gk.random.bits(3, rng=1, out=torch.empty(3, dtype=torch.uint32))
        gk.init.Orthogonal()("w", torch.empty(3, 4), rng=1)
        both = gk.ElementwiseKernel("T x", "T y, T z", "y = rng.normal(), z = x")
        both(torch.ones(3), rng=1, out=(torch.ones(3), torch.ones(3)))
        gk.rounding.adamw_step(*([torch.ones(3)] for _ in range(4)), step=1, lr=0.1, rng=1)
        gk.rounding.stochastic_add([torch.ones(()).expand(3)], [torch.ones(3)], rng=1)
    for operator, args in calls.found.items():
        # The check of the schema compares tensors in ways that PyTorch lacks for float8.
        is_float8 = any("float8" in str(tensor.dtype) for tensor in (*args[1], *(operator(*args) or ())))
        utilities = ["test_faketensor", "test_autograd_registration", "test_aot_dispatch_dynamic", "test_schema"]
        torch.library.opcheck(operator, args, test_utils=utilities[: 2 if is_float8 else 4], atol=0, rtol=0)
    # The rest serve only calls that are cut into pieces, gradients, or Categorical.
    inner = {"nvfp4_global_scale", "gradient_maxima", "tally", "merge_tallies", "thresholds", "draw_from_tables"}
    missed = OPS.keys() - inner - {operator.__name__.partition(".")[0] for operator in calls.found}
    assert not {name for name in missed if not name.endswith(("gradient", "_slopes"))}


@pytest.mark.parametrize("name", [name for name in ELEMENTWISE | ROWWISE if name not in ("bits", "integers")])
def test_the_mapped_axis_is_axis_zero_of_the_whole(name):
    x, call = positive(3, 4, 5, 64), BY_NAME[name].call
    inner = torch.vmap(lambda row: call(row, rng=1), 1)
    results = torch.vmap(inner)(to_torch(x.swapaxes(1, 2)))
    assert_same_bits([from_torch(result) for result in arrays_of(results)], arrays_of(call(x, rng=1)))
    rows = torch.vmap(lambda row: call(row, rng=1, offset=2))(to_torch(x[0, 0]))
    assert_same_bits([from_torch(row) for row in arrays_of(rows)], arrays_of(call(x[0, 0], rng=1, offset=2)))


@pytest.mark.parametrize("example", KEYED.values(), ids=list(KEYED))
def test_with_a_mapped_key_each_item_is_a_call_of_its_own(example):
    steps, items = [5, 6], [example.arrays, other_values(example)]
    stacked = [to_torch(np.stack(pair)) for pair in zip(*items, strict=True)]
    results = torch.vmap(with_step(example))(torch.tensor(steps), *stacked)
    for i, (step, arrays) in enumerate(zip(steps, items, strict=True)):
        assert_same_bits([from_torch(result[i]) for result in results], expected_at(example, step, arrays))


def test_the_optimizer_is_not_mapped():
    with pytest.raises(TypeError, match="vmap cannot map a call that writes params"):
        torch.vmap(lambda w: gk.rounding.adamw_step(*[[w + i] for i in range(4)], step=1, lr=0.1, rng=1))(to_torch(X))


def test_vmap_over_a_parameter_alone():
    x, values = to_torch(X), to_torch(X[:3, 0])
    whole = np.broadcast_to(X, (3, *X.shape))
    drawn = torch.vmap(lambda shape: gk.random.gamma(shape, size=(2, 5), rng=1))(values)
    assert_same_bits(from_torch(drawn), gk.random.gamma(X[:3, :1, None], size=(3, 2, 5), rng=1))
    codes = torch.vmap(lambda scale: gk.rounding.quantize(x, scale, stochastic=True, rng=1))(values)
    assert_same_bits(from_torch(codes), gk.rounding.quantize(whole, X[:3, 0], axis=0, stochastic=True, rng=1))
    tokens = torch.vmap(lambda heat: gk.random.sample_logits(x[0], temperature=heat, rng=1))(values)
    assert_same_bits(from_torch(tokens), gk.random.sample_logits(whole[:, 0], temperature=X[:3, 0], rng=1))
    pairs = torch.vmap(lambda g: VECTOR["discretize"](g, rng=1))(x)
    assert_same_bits(from_torch(pairs), VECTOR["discretize"](X.reshape(-1), rng=1).reshape(*X.shape, 2))
    scales = torch.vmap(lambda g: gk.boosting.discretize_gradients(g, x[0], rng=1).gradient_scale)(x)
    assert scales.tolist() == (X.max(1) / 2).tolist()


def test_new_shapes_and_steps_do_not_recompile():
    def call(x, step):
        blocks = gk.rounding.quantize_blocks(x, "mxfp4", stochastic=True, rng=gk.Key(1, step))
        return gk.random.normal(gk.rounding.dequantize_blocks(blocks), size=x.shape, rng=gk.Key(1, step)), blocks

    counter = CompileCounter()
    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend=counter)
    for step, rows in enumerate((5, 9, 23)):
        drawn, blocks = compiled(to_torch(X[:rows]), step)
        assert_same_bits(from_torch(drawn), call(X[:rows], step)[0])
        assert (blocks.format, blocks.shape) == ("mxfp4", (rows, 70))
    assert counter.frame_count == 1


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_saved_with_a_dynamic_axis(strict):
    module, file = Module(lambda x: gk.random.dirichlet(x, rng=1)), io.BytesIO()
    shapes = {"given": ({0: torch.export.Dim("rows")},)}
    torch.export.save(torch.export.export(module, (to_torch(X),), dynamic_shapes=shapes, strict=strict), file)
    file.seek(0)
    assert_same_bits(from_torch(torch.export.load(file).module()(to_torch(X[:7]))), gk.random.dirichlet(X[:7], rng=1))


def test_an_update_in_place_is_compiled():
    compiled = torch.compile(
        lambda w, g: gk.rounding.stochastic_add(w, g, -0.01, rng=1, out=w), fullgraph=True, backend="aot_eager"
    )
    weight = torch.nn.Parameter(to_torch(X).bfloat16())
    wanted = gk.rounding.stochastic_add(weight, to_torch(X), -0.01, rng=1)
    with torch.no_grad():
        compiled(weight, to_torch(X))
    assert torch.equal(weight, wanted)


@pytest.mark.parametrize("make", [lambda: gk.Generator(1), lambda: None], ids=["Generator", "None"])
def test_compile_breaks_its_graph_at_noise_that_cannot_be_traced(make):
    rng = make()
    for call in (
        lambda x: gk.random.gamma(x * 2, rng=rng) + 1,
        lambda x: x + torch.from_numpy(gk.random.normal(size=70, rng=rng)),
    ):
        compiled = torch.compile(call, backend="eager")
        first, second = compiled(to_torch(X)), compiled(to_torch(X))
        assert not torch.equal(first, second)
    if rng is not None:
        assert_same_bits(from_torch(second), X + gk.random.normal(size=70, rng=gk.Key(1, 3)))


@pytest.mark.parametrize("rng", [gk.Generator(1), None, np.random.default_rng(1)], ids=["Generator", "None", "NumPy's"])
@pytest.mark.parametrize("trace", [make_fx, torch.vmap, lambda f: lambda x: torch.export.export(Module(f), (x,))])
def test_other_tracers_refuse_it_even_with_no_tensor(trace, rng):
    for call in (lambda x: gk.random.gamma(x, rng=rng), lambda x: x + float(gk.random.normal(rng=rng))):
        with pytest.raises(TypeError, match="pass a Key"):
            trace(call)(torch.ones(3))


def test_what_keeps_state_is_refused_or_left_out_of_the_graph():
    histogram = gk.calibration.Histogram()
    with pytest.raises(TypeError, match="being traced"):
        make_fx(lambda x: histogram.update(x))(torch.ones(3))
    compiled = torch.compile(lambda x: histogram.update(x * 2).threshold("max") + 1, backend="eager")
    assert [float(compiled(torch.full((3,), value))) for value in (1.0, 4.0, 2.0)] == [3, 9, 9]


def test_errors_are_the_eager_ones_under_compile():
    with pytest.raises(ValueError, match="dtype must be float32"):
        torch.compile(lambda x: gk.rounding.stochastic_round(x, "fp8", rng=1), backend="eager")(torch.ones(3))
    compiled = torch.compile(lambda x: gk.random.gamma(x, rng=1), fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match=r"got shape=-1\.0 and scale=1\.0 at index 1"):
        compiled(torch.tensor([1.0, -1.0]))


def test_the_first_call_may_be_compiled_in_a_process_that_has_used_jax_and_export():
    code = """
import jax, torch, gpukern as gk
jax.jit(jax.numpy.sin)(1.0)
torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2),))
call = lambda x: gk.rounding.stochastic_round(x / 3, "bfloat16", rng=0)
assert torch.equal(torch.compile(call, fullgraph=True, backend="aot_eager")(torch.ones(99)), call(torch.ones(99)))
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_a_mode_that_records_nothing_changes_nothing():
    x, out, weight = to_torch(X), np.empty_like(X), torch.ones(3, requires_grad=True)
    loss = (weight * weight).sum()
    with Calls():
        drawn = gk.random.Categorical(x).sample(3, rng=1)
        gk.random.gamma(x, rng=1, out=out)
        gk.rounding.adamw_step([weight], *([torch.ones(3)] for _ in range(3)), step=1, lr=0.1, rng=1)
    assert_same_bits([from_torch(drawn), out], [gk.random.multinomial(X, 3, True, rng=1), gk.random.gamma(X, rng=1)])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_list_of_traced_tensors_is_refused():
    with pytest.raises(TypeError, match="not a list of traced arrays"):
        make_fx(lambda a, scale: gk.random.normal([a, a], scale, rng=0))(torch.ones(()), torch.ones(2))


def test_a_call_with_a_gradient_refuses_noise_that_a_cuda_graph_would_repeat(monkeypatch):
    class OnAGpu(torch.Tensor):
        is_cuda = True

    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    x = torch.ones(3).as_subclass(OnAGpu).requires_grad_()
    with pytest.raises(ValueError, match="during graph capture rng must be a Key"):
        gk.rounding.fake_quantize(x, "int8", 0.1, stochastic=True, check=False)
