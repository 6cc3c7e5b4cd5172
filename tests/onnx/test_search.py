"""The search, its options, and what the report says of it."""

import base64
import io
import json
import pickle
import sys
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.special
import scipy.stats

import gpukern as gk
from gpukern.onnx import _activations, _search, _trials
from tests.onnx.graphs import build, encoder, layer, normal, one_node, outputs, quantized, rows, sentences, sqnr

LOUD = np.append([300, 100], np.ones(14)).astype(np.float32)


def loud_channels(count=6, seed=0):
    """As in transformers: a few channels are far louder than the rest, and their weights are small."""
    return one_node("y = MatMul(x, w)", w=normal(16, 32) / LOUD[:, None]), [
        {"x": LOUD * normal(50, 16, seed=seed + index)} for index in range(count)
    ]


def one_fragile_node():
    """The third of six products reads one loud row in each batch, whose result is then dropped."""
    nodes = """a = MatMul(x, w0)  b = MatMul(a, w1)  loud = Mul(b, gains)  c = MatMul(loud, w2)  kept = Mul(c, keep)
        d = MatMul(kept, w3)  e = MatMul(d, w4)  y = MatMul(e, w5)"""
    weights = {f"w{index}": np.linalg.qr(normal(16, 16, seed=index))[0] for index in range(6)}
    first = np.arange(50)[:, None] == 0
    return one_node(nodes, gains=np.where(first, 30, 1).astype("f4"), keep=(~first).astype("f4"), **weights)


@pytest.mark.parametrize("symmetric", [False, True])
def test_smoothing_repairs_loud_channels_on_other_data(out, symmetric):
    (model, batches), others = loud_channels(), loud_channels(seed=100)[1]
    report = quantized(model, batches, out, symmetric=symmetric)
    assert report.nodes["MatMul_y"].alpha is not None
    assert sqnr(model, out, others) > 30
    with pytest.warns(UserWarning, match="is poor in int8"):
        assert quantized(model, batches, out, symmetric=symmetric, smooth=False).nodes["MatMul_y"].alpha is None


def test_channels_that_were_quiet_in_a_few_rows_keep_their_range(out):
    """As in a classifier's head, which sees one row for each picture, and other channels for other pictures."""
    model, gains = one_node("y = MatMul(x, w)", w=normal(16, 32)), np.repeat(np.float32([1, 0.1]), [2, 14])
    batches = [{"x": gains * np.abs(batch["x"])} for batch in rows(24, (1, 16))]
    quantized(model, batches, out, target_db=60)
    assert sqnr(model, out, [{"x": np.abs(normal(50, 16)) / 2}]) > 35


def test_a_lone_batch_is_divided_for_judging(out):
    model, batches = loud_channels(1)
    assert quantized(model, batches, out).search_sqnr_db > 25
    assert quantized(layer(batch=50), rows(1), out).search_sqnr_db is None


def test_a_model_that_needs_all_its_rows_is_not_cut(out):
    assert quantized(one_fragile_node(), rows(1), out).search_sqnr_db is None


def test_the_node_that_harms_the_output_is_named_and_left_in_float(out):
    model = one_fragile_node()
    report = quantized(model, rows(6), out)
    assert (report.left_in_float, report.quantized) == (("MatMul_c",), {"MatMul": 5})
    assert next(iter(report.nodes)) == "MatMul_c"
    assert "MatMul_c (left in float)" in str(report)
    assert sqnr(model, out, rows(6)) > 30


@pytest.mark.parametrize("option", [{"max_float": 0.1}, {"target_db": 12}], ids=str)
@pytest.mark.filterwarnings("ignore:output 'y' is poor")
def test_no_more_is_left_in_float_than_is_allowed_and_needed(out, option):
    assert quantized(one_fragile_node(), rows(6), out, **option).left_in_float == ()


def test_clipping_is_chosen_where_it_helps_the_output(out):
    # Tanh saturates, so the rare huge values lose nothing by being clipped.
    model = one_node("h = MatMul(x, w)  y = Tanh(h)", w=np.eye(16, dtype=np.float32))
    batches = rows(6, (40_000, 16))
    for batch in batches:
        batch["x"][0, 0] = 100
    report = quantized(model, batches, out, smooth=False)
    assert report.nodes["MatMul_h"].method != "max"
    assert report.sqnr_db > quantized(model, batches, out, smooth=False, method="max").sqnr_db + 10


def test_the_search_is_judged_on_batches_that_set_no_range(out, monkeypatch):
    judged, seen, judge = [], [], _search.Judge.__init__

    def spy(self, board, batches, *others):
        judged.extend(batch.feed["x"].max() for batch, _ in batches)
        seen.append(board._planner.statistics.histograms["x"])
        judge(self, board, batches, *others)

    monkeypatch.setattr(_search.Judge, "__init__", spy)
    report = quantized(layer(), rows(9), out)
    others = [batch["x"] for batch in rows(9) if batch["x"].max() not in judged]
    assert (len(others), seen) == (6, [gk.calibration.Histogram().update(np.array(others))])
    assert report.tensors["x"].high == max(batch["x"].max() for batch in rows(9))


@pytest.mark.parametrize("options", [{}, {"symmetric": True}, {"embeddings": True}], ids=str)
def test_a_trial_predicts_the_file(out, options):
    # With one batch given thrice, the trials and the file have the same ranges and the same data.
    report = quantized(encoder(), list(sentences(1)) * 3, out, **options)
    assert report.search_sqnr_db == pytest.approx(report.sqnr_db, abs=0.1)


def test_the_number_of_trials_is_bounded_and_their_data_too(out, monkeypatch):
    runs, run = [], _trials.TrialModel.run
    monkeypatch.setattr(_trials.TrialModel, "run", lambda *given: runs.append(len(given[1]["x"])) or run(*given))
    # Enough for ten rows in a trial of one node.
    monkeypatch.setattr(_search, "_NODE_WORK", 10.5 * 33 * 16 * 32)
    monkeypatch.setattr(_search, "_WHOLE_WORK", 0)
    quantized(*loud_channels(3), out)
    assert set(runs) == {10}
    assert len(runs) <= 5 + _search.most_trials(1)


def test_memory_does_not_grow_with_the_data(out):
    def peak(count):
        tracemalloc.start()
        gk.onnx.quantize(layer(), ({"x": normal(500, 16, seed=seed)} for seed in range(count)), out, method="max")
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(100) + 2**20 > peak(300)


@pytest.mark.parametrize("progress", [False, True])
def test_a_terminal_shows_progress(out, monkeypatch, progress):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    gk.onnx.quantize(layer(), rows(), out, progress=progress)
    assert ("searching" in terminal.getvalue()) == progress


def test_exclude_takes_patterns_and_names_that_look_like_them(out):
    assert quantized(encoder(), sentences(4), out, exclude=["MatMul_[qkv]", "*down"]).quantized == {"MatMul": 1}
    model = encoder()
    model.graph.node[1].name = "layers[0]"
    assert quantized(model, sentences(4), out, exclude="layers[0]").quantized == {"MatMul": 4}


def test_embeddings_are_stored_in_int8_only_if_asked(out):
    sizes = [quantized(encoder(), sentences(4), out, embeddings=asked).size_bytes for asked in (False, True)]
    assert sizes[1] < sizes[0] - 100 * 32 * 2.5
    assert sqnr(encoder(), out, list(sentences(4))) > 30


def test_providers_reach_onnx_runtime(out):
    given = [("CPUExecutionProvider", {})]
    assert quantized(layer(), rows(), out, providers=given) == quantized(layer(), rows(), out)
    with pytest.raises(ValueError, match="'CUDA', but this ONNX Runtime has only"):
        gk.onnx.calibrate(layer(), rows(), providers="CUDA")


def test_activations_can_be_taken_from_onnx_runtimes_own_memory(monkeypatch):
    """The path for a GPU, with the CPU's memory standing in for the device's."""
    expected, bound, bind = gk.onnx.calibrate(layer(), rows()), [], onnxruntime.IOBinding.bind_output
    monkeypatch.setattr(_activations, "_shared_gpu", lambda _: 3)
    monkeypatch.setattr(_activations.runtime, "from_dlpack", lambda _, value: np.from_dlpack(value))
    monkeypatch.setattr(onnxruntime.IOBinding, "bind_output", lambda io, name, *at: bound.append(at) or bind(io, name))
    assert gk.onnx.calibrate(layer(), rows()) == expected
    assert bound == [("cuda", 3)] * 4


@pytest.mark.parametrize("ending", ["Add(h, b)", "Softmax(h)"])
def test_the_figures_for_logits_are_scipys(out, ending):
    model = one_node(f"h = MatMul(x, w)  y = {ending}", w=normal(16, 10, scale=0.3), b=normal(10) - 50)
    found = quantized(model, rows(), out).logits["y"]
    exact, got = (np.concatenate(outputs(m, rows(), optimized=True)) for m in (model, out))
    exact, got = (np.log(y) if "Softmax" in ending else y for y in (exact, got))
    assert found.top1 == np.mean(exact.argmax(1) == got.argmax(1))
    divergences = scipy.stats.entropy(*(scipy.special.softmax(y, 1) for y in (exact, got)), axis=1)
    assert found.divergence == pytest.approx(divergences.mean(), 1e-2)
    assert found.centred_sqnr_db == pytest.approx(10 * np.log10(exact.var(1).sum() / (got - exact).var(1).sum()), 1e-3)


def test_hidden_states_are_not_taken_for_logits(out):
    assert quantized(encoder(), sentences(4), out).logits == {}


def test_the_report_gives_kernels_size_and_time(tmp_path, out):
    onnx.save(one_node("y = MatMul(x, w)", w=normal(16, 2000)), path := tmp_path / "model.onnx")
    report = quantized(path, rows(2), out, method="max", smooth=False)
    assert (report.float_size_bytes, report.integer_kernels) == (path.stat().st_size, {"MatMulIntegerToFloat": 1})
    assert f"A batch takes {report.speed.int8_ms:,.2f} ms, and {report.speed.float_ms:,.2f} ms in float" in str(report)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["speed"] == report.speed._asdict()


def test_int8_nodes_that_run_in_float_get_a_warning(out):
    text = "(float[16, n] x) => (float[2000, n] y) { y = MatMul(w, x) }"
    with pytest.warns(UserWarning, match="runs 1 of 1 int8 Conv, Gemm and MatMul nodes in float"):
        assert quantized(build(text, w=normal(2000, 16)), rows(2, (16, 50)), out).integer_kernels == {}


def test_the_plot_names_the_sensitive_nodes(tmp_path, out):
    model = one_fragile_node()
    model.graph.node[3].name = r"cost_$\x$"
    quantized(model, rows(6), out).plot(tmp_path / "plot.svg")
    assert all(words in (tmp_path / "plot.svg").read_text() for words in (r"cost_$\x$", "left in float", "MatMul_y"))


# What 0.1.0 pickled.
OLD_REPORT = """
gASVMQEAAAAAAACMDGdwdWtlcm4ub25ueJSMBlJlcG9ydJSTlCmBlH2UKIwEcGF0aJSMCWludDgu
b25ueJSMCnNpemVfYnl0ZXOUTegDjAZtZXRob2SUjANtYXiUjAlxdWFudGl6ZWSUfZSMBk1hdE11
bJRLAXOMB2JhdGNoZXOUSwSMCGNvbXBhcmVklEsDjAd0ZW5zb3JzlH2UjAF4lIwUZ3B1a2Vybi5v
bm54Ll9yZXBvcnSUjAtUZW5zb3JSYW5nZZSTlChHv/AAAAAAAABHQAAAAAAAAABHQAAAAAAAAABH
AAAAAAAAAAB0lIGUc4wHb3V0cHV0c5R9lIwBeZRoEowNT3V0cHV0UXVhbGl0eZSTlEdARAAAAAAA
AEc/764UeuFHrk6HlIGUc4wId2FybmluZ3OUKXViLg==
"""


def test_a_pickled_report_of_the_first_release_loads(out):
    old = pickle.loads(base64.b64decode(OLD_REPORT))
    assert (old.tensors["x"].high, old.outputs["y"].sqnr_db, old.nodes, old.speed) == (2, 40, {}, None)
    assert str(old).endswith(
        "on 4 batches.\nCompared with the float model on 3 batches:\n  y: SQNR 40.0 dB, cosine 0.9900"
    )
    assert old.to_dict()["logits"] == {}
    new = quantized(layer(), rows(), out)
    assert pickle.loads(pickle.dumps(new)) == new


def test_a_nodes_sqnr_is_that_of_the_setting_that_it_got(out):
    model, loud = one_node("h = MatMul(x, w)  y = Tanh(h)", w=normal(16, 20, scale=0.1)), np.float32([8] + [1] * 15)
    report = quantized(model, [{"x": batch["x"] * loud} for batch in rows()], out, target_db=15)
    assert report.nodes["MatMul_h"].alpha is None
    assert report.nodes["MatMul_h"].sqnr_db == pytest.approx(report.search_sqnr_db)
