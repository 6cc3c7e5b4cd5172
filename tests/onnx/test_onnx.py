import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import gpukern as gk
from gpukern.calibration import Histogram
from gpukern.onnx import _quantize, _sample
from tests.onnx.graphs import (
    build,
    encoder,
    initializers,
    layer,
    normal,
    one_node,
    outputs,
    quantized,
    rows,
    sentences,
    sqnr,
)
from tests.support import ROOT


def test_importing_gpukern_imports_no_extra():
    code = "import sys, gpukern._command; print({'onnx', 'onnxruntime', 'matplotlib'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


@pytest.mark.parametrize("module", ["onnx", "onnx_ir", "onnxruntime"])
def test_a_missing_extra_says_what_to_install(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r'pip install "gpukern\[onnx\]"'):
        gk.onnx.calibrate("model.onnx", [])


def test_histograms_are_those_of_the_activations():
    model = build("(float[n] x) => (float[n] y, int64[1] size) { h = Neg(x)  y = Relu(h)  size = Shape(y) }")
    x = normal(1000)
    got = gk.onnx.calibrate(model, ({"x": part} for part in np.split(x, [3, 3, 400])))
    assert got == {name: Histogram().update(v) for name, v in {"x": x, "h": -x, "y": np.maximum(-x, 0)}.items()}


def test_a_mask_of_minus_inf_is_counted_apart(out):
    batch = {"ids": [[5, 6, 7, 0]], "mask": [[1, 1, 1, 0]]}
    logarithms = gk.onnx.calibrate(build("(float[n] x) => (float[n] y) { y = Log(x) }"), {"x": [1.0, 2.0, 0.0]})["y"]
    assert (logarithms.count, logarithms.skipped) == (2, 1)
    assert gk.onnx.quantize(encoder(), batch, out).cosine > 0.99
    with pytest.raises(ValueError, match=r"batches\[0\]: tensor 'bias' holds NaN or inf"):
        gk.onnx.quantize(encoder(), batch, out, op_types=["Add"])


@pytest.mark.parametrize("method", ["percentile", "max", "mse", "entropy"])
def test_an_encoder_keeps_its_embeddings_of_other_sentences(tmp_path, out, method, capfd, caplog):
    onnx.save(encoder(), path := tmp_path / "model.onnx")
    report = gk.onnx.quantize(path, sentences(40), out, method=method)
    assert (capfd.readouterr(), caplog.text) == (("", ""), "")
    onnx.checker.check_model(out, full_check=True)
    assert (report.quantized, report.batches, report.warnings) == ({"MatMul": 5}, 40, ())
    assert report.size_bytes == out.stat().st_size
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["int8.onnx", "model.onnx", "out"]
    stored = initializers(out)
    assert (stored["w1_quantized"].dtype, stored["w1_scale"].shape, "w1" in stored) == (np.int8, (64,), False)
    assert list(report.tensors) == ["x", "sum", "active"]

    others = list(sentences(20, seed=1))
    exact, got = (np.concatenate([y.mean(1) for y in outputs(model, others)]) for model in (path, out))
    cosines = (exact * got).sum(1) / np.linalg.norm(exact, axis=1) / np.linalg.norm(got, axis=1)
    assert 0.99 <= cosines.mean() < 1


def test_the_order_of_the_batches_does_not_change_the_file(out):
    model, batches = encoder(), list(sentences(10))
    gk.onnx.quantize(model, batches, out)
    first = out.read_bytes()
    gk.onnx.quantize(model, batches[::-1], out)
    assert out.read_bytes() == first
    assert model == encoder()


def test_the_model_holds_the_clipped_range(out):
    x = np.append(np.linspace(-0.5, 3, 1599), 100).reshape(100, 16).astype(np.float32)
    threshold = gk.calibration.calibrate(x, percentile=99.9)
    assert 2.9 < threshold < 3.1
    with pytest.warns(UserWarning, match=r"output 'y' is poor in int8 \(SQNR"):
        report = gk.onnx.quantize(layer(), [{"x": x}], out, percentile=99.9)
    assert report.tensors == {"x": (-0.5, threshold, threshold, 1 / 1600)}
    stored = initializers(out)
    assert stored["x_scale"] == pytest.approx((threshold + 0.5) / 255)
    assert stored["x_zero_point"] == round(0.5 / stored["x_scale"].item())


def test_the_report_is_the_comparison_of_the_two_models(out):
    others = {"x": normal(30, 16, seed=9, scale=1.5)}
    report = gk.onnx.quantize(layer(), rows(), out, compare_on=iter([others]))
    exact = others["x"] @ normal(16, 32)
    got = onnxruntime.InferenceSession(out).run(None, others)[0]
    assert report.sqnr_db == pytest.approx(10 * np.log10(np.square(exact).sum() / np.square(got - exact).sum()), 1e-4)
    cosines = (exact * got).sum(1) / np.linalg.norm(exact, axis=1) / np.linalg.norm(got, axis=1)
    assert 1 - report.cosine == pytest.approx(1 - cosines.mean(), 1e-2)
    assert (report.batches, report.compared) == (4, 1)
    assert f"y: SQNR {report.sqnr_db:.1f} dB, cosine {report.cosine:.4f}" in str(report)


def test_labels_and_masked_logits_are_compared(out):
    text = """(float[n, 16] x) => (float[n, 4] logits, int64[n] label) {
        h = MatMul(x, w)  logits = Add(h, ban)  label = ArgMax<axis = 1, keepdims = 0>(logits) }"""
    model = build(text, w=normal(16, 4), ban=np.array([0, 0, 0, -np.inf], np.float32))
    report = gk.onnx.quantize(model, rows(), out)
    assert 0.9 < report.outputs["label"].agreement <= 1
    assert 15 < report.sqnr_db < 60


@pytest.mark.parametrize("largest", [1, 2**20])
def test_the_kept_batches_are_few_and_the_same_in_any_order(monkeypatch, largest):
    monkeypatch.setattr(_sample, "MOST_BYTES", 2**21)
    batches = [(index, {"x": np.full(largest if index % 9 == 0 else 2, index, np.uint8)}) for index in range(200)]
    kept = []
    for order in (batches, batches[::-1]):
        sample = _sample.Sample()
        dropped = [index for batch in order for index, _ in sample.add(*batch)]
        kept.append([index for index, _ in sample.batches])
        assert sorted(dropped + kept[-1]) == list(range(200))
        assert sum(feed["x"].nbytes for _, feed in sample.batches) <= 2**21
    assert kept[0] == kept[1]
    assert 1 < len(kept[0]) <= 32


def test_a_loader_may_reuse_its_buffer(out):
    def reusing():
        buffer = np.empty((50, 16), np.float32)
        for batch in rows():
            buffer[...] = batch["x"]
            yield {"x": buffer}

    assert gk.onnx.quantize(layer(), reusing(), out) == gk.onnx.quantize(layer(), rows(), out)


def test_a_residual_network_stays_in_8_bits(out, caplog):
    text = """(float[n, 3, h, w] x) => (float[n, 5] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w1)  normed = BatchNormalization(c, one, zero, zero, one)  r = Relu(normed)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
        d = Conv(p, w2, b2)  s = Add(d, p)  t = Relu(s)
        g = GlobalAveragePool(t)  f = Flatten(g)  y = Gemm<transB = 1>(f, w3, b3) }"""
    # A dead channel, whose bias only just fits int32.
    w2 = normal(8, 8, 1, 1, scale=0.3) * np.array([1e-15] + [1] * 7, np.float32).reshape(8, 1, 1, 1)
    constants = {"one": np.ones(8, np.float32), "zero": np.zeros(8, np.float32), "b2": np.ones(8, np.float32)}
    model = build(text, w1=normal(8, 3, 3, 3, scale=0.2), w2=w2, w3=normal(5, 8), b3=normal(5), **constants)
    batches = rows(shape=(2, 3, 16, 16))
    report = gk.onnx.quantize(model, batches, out, percentile=99.9)
    assert report.quantized == {"Conv": 2, "Relu": 2, "MaxPool": 1, "Add": 1, "Gemm": 1}
    assert report.tensors["p"] == report.tensors["r"]
    assert "BatchNormalization" not in {node.op_type for node in onnx.load(out).graph.node}
    assert sqnr(model, out, batches) > 30
    assert not caplog.text


def test_all_zeros_give_no_range(out):
    with pytest.raises(ValueError, match=r"only zeros \('x'\), so any range for them would be a guess"):
        gk.onnx.quantize(layer(), [{"x": np.zeros((3, 16))}], out)
    assert not out.exists()


def test_an_exact_result_is_valid_json(out):
    report = gk.onnx.quantize(layer(), rows(), out, compare_on=[{"x": np.zeros((3, 16))}])
    assert (report.sqnr_db, report.cosine) == (np.inf, 1)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["outputs"]["y"]["sqnr_db"] is None


def with_weights_as_inputs():
    model = layer(opset=8)
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, (16, 32)))
    return model


def with_a_constant_node():
    model = layer()
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop()))
    return model


ODD_MODELS = {
    "opset 8, weights as inputs": with_weights_as_inputs,
    "opset 21": lambda: layer(opset=21),
    "weight in a Constant": with_a_constant_node,
    "transposed weight": lambda: one_node("t = Transpose(w)  y = MatMul(x, t)", w=normal(8, 16)),
    "weight on the left": lambda: one_node("t = Transpose(x)  y = MatMul(w, t)", w=normal(8, 16)),
    "stacked weight": lambda: one_node("h = MatMul(x, w)  y = Flatten(h)", w=normal(3, 16, 8)),
    "vector weight": lambda: one_node("h = MatMul(x, w)  y = Flatten(h)", w=normal(16)),
    "tied weight": lambda: one_node("h = Gemm(x, w)  y = Gemm<transB = 1>(h, w)", w=normal(16, 8)),
    "bias of one row": lambda: one_node("y = Gemm(x, w, b)", w=normal(16, 8), b=normal(1, 8)),
    "scaled Gemm": lambda: one_node(
        "h = MatMul(x, v)  y = Gemm<beta = 0.5>(h, w, b)", v=normal(16, 16), w=normal(16, 8), b=normal(8, scale=9)
    ),
    "contrib operator": lambda: one_node("h = com.microsoft.Gelu(x)  y = MatMul(h, w)", w=normal(16, 8)),
}


@pytest.mark.parametrize("kind", ODD_MODELS)
def test_odd_models(out, kind, caplog):
    model = ODD_MODELS[kind]()
    report = quantized(model, rows(), out)
    stored = initializers(out)
    assert any(array.dtype == np.int8 and array.size >= 16 for array in stored.values())
    assert all(f"{name}_scale" in stored for name in report.tensors)
    assert 30 < sqnr(model, out, rows()) < 60
    assert not caplog.text


def test_a_float16_model_stays_float16(out):
    text = """(float16[n, 3, 8, 8] x) => (float16[n, 4, 6, 5] y) { c = Conv(x, k, b)  r = Relu(c)  y = MatMul(r, w) }"""
    weights = {"k": normal(4, 3, 3, 3, scale=0.01), "b": normal(4, scale=0.05), "w": normal(6, 5)}
    model = build(text, 14, **{name: value.astype(np.float16) for name, value in weights.items()})
    quantized(model, rows(shape=(4, 3, 8, 8)), out)
    stored = initializers(out)
    assert (stored["x_scale"].dtype, stored["k_quantized"].dtype) == (np.float16, np.int8)
    assert 30 < sqnr(model, out, rows(shape=(4, 3, 8, 8), dtype=np.float16)) < 60


def test_subgraphs_stay_in_float_with_a_warning(out):
    text = """(float[n, 16] x, bool flag) => (float[n, 16] y) {
        h = MatMul(x, w)
        y = If(flag) <then_branch = a () => (float[n, 16] t) { t = MatMul(h, w) },
                      else_branch = b () => (float[n, 16] e) { e = Add(h, x) }> }"""
    model, batches = build(text, w=normal(16, 16)), [b | {"flag": i % 2 == 0} for i, b in enumerate(rows())]
    with pytest.warns(UserWarning, match=r"1 node\(s\) inside If, Loop or Scan"):
        gk.onnx.quantize(model, batches, out)
    assert 30 < sqnr(model, out, [b | {"flag": np.array(b["flag"])} for b in batches]) < 60


def test_external_data_is_read_and_never_overwritten(tmp_path, out):
    path, weights = tmp_path / "model.onnx", tmp_path / "weights.bin"
    onnx.save(layer(), path, save_as_external_data=True, location=weights.name)
    (link := tmp_path / "link.onnx").symlink_to(path)
    before = path.read_bytes(), weights.read_bytes()
    gk.onnx.quantize(path, rows(), out)
    assert list(out.parent.iterdir()) == [out]
    assert sqnr(layer(), out, rows()) > 30
    for target in (path, weights, link):
        with pytest.raises(ValueError, match="would overwrite the input"):
            gk.onnx.quantize(path, rows(), target)
    assert (path.read_bytes(), weights.read_bytes()) == before
    with pytest.raises(ValueError, match="pass the model's path"):
        gk.onnx.calibrate(onnx.load(path, load_external_data=False), rows())
    weights.unlink()
    with pytest.raises(ValueError, match=r"model.onnx: cannot read its weights from .*weights.bin"):
        gk.onnx.calibrate(path, rows())


def test_a_result_too_large_for_one_file_gets_two(out, monkeypatch):
    monkeypatch.setattr(_quantize, "MOST_BYTES_IN_ONE_FILE", 1000)
    monkeypatch.chdir(out.parent)
    model = one_node("y = MatMul(x, w)", w=normal(16, 500))
    for _ in range(2):
        report = gk.onnx.quantize(model, rows(), out.name)
    assert sorted(path.name for path in out.parent.iterdir()) == ["int8.onnx", "int8.onnx.data"]
    assert len({path.stat().st_mode for path in out.parent.iterdir()}) == 1
    assert report.size_bytes == sum(path.stat().st_size for path in out.parent.iterdir())
    assert sqnr(model, out, rows()) > 30


def test_op_types_and_exclude_choose_the_nodes(out):
    report = gk.onnx.quantize(encoder(), sentences(10), out, op_types=["MatMul", "Gather"], exclude="MatMul_down")
    assert report.quantized == {"Gather": 1, "MatMul": 6}
    stored = initializers(out)
    assert (stored["w2"].dtype, "table" in stored) == (np.float32, False)


@pytest.mark.parametrize("dtype", ["i4", "u1", ">i8", "f8"])
def test_integers_may_have_any_width(dtype):
    batches = list(sentences(3))
    other = [{name: np.asfortranarray(array.astype(dtype)) for name, array in batch.items()} for batch in batches]
    assert gk.onnx.calibrate(encoder(), other) == gk.onnx.calibrate(encoder(), batches)


@pytest.mark.parametrize(
    ("model", "batch", "error", "message"),
    [
        (encoder, {"id": [[1]], "mask": [[1]]}, ValueError, "but 'ids' is missing and 'id' is not one of them"),
        (layer, {"x": np.ones((2, 16)), "w": normal(16, 32)}, ValueError, "'w' is a weight that the model stores"),
        (layer, {"x": np.ones((2, 15))}, ValueError, r"'x' must have shape \(n, 16\), got \(2, 15\)"),
        (layer, {"x": np.ones(15)}, ValueError, "is an axis missing"),
        (layer, {"x": np.full((2, 16), np.nan)}, ValueError, r"got nan at index \(0, 0\)"),
        (layer, {"x": np.full((2, 16), 1e300)}, ValueError, "fit float32, got 1e"),
        (layer, {"x": np.full((2, 16), np.inf)}, ValueError, "tensor 'x' holds NaN or inf"),
        (layer, {"x": np.full((2, 16), 200, np.uint8)}, TypeError, "got uint8; preprocess"),
        (layer, {"x": np.ones((2, 16), complex)}, TypeError, "must be float32, got complex128"),
        (layer, np.ones((2, 16)), TypeError, "must be a dict"),
        (encoder, {"ids": [[1, 2.5]], "mask": [[1, 1]]}, ValueError, r"fit int64, got 2.5 at index \(0, 1\)"),
        (encoder, {"ids": [[1, 100]], "mask": [[1, 1]]}, ValueError, r"fails on ids \(1, 2\).*out of data bounds"),
    ],
)
def test_a_bad_batch_is_named_and_the_old_output_stays(out, model, batch, error, message):
    out.write_bytes(b"earlier")
    with pytest.raises(error, match=rf"^batches\[1\]: .*{message}"):
        gk.onnx.quantize(model(), [rows()[0] if model is layer else next(sentences(1)), batch], out)
    assert [path.read_bytes() for path in out.parent.iterdir()] == [b"earlier"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "kl"}, ValueError, "method must be one of"),
        ({"max_float": 2}, ValueError, "max_float must be in"),
        ({"smooth": "no"}, TypeError, "smooth must be"),
        ({"providers": ["CudaProvider"]}, ValueError, "'CudaProvider', but this ONNX Runtime has only .*CPUExec"),
        ({"exclude": ["*Conv*"]}, ValueError, "no node of the model"),
        ({"percentile": 101}, ValueError, "percentile must be in"),
        ({"op_types": ["Matmul"]}, ValueError, "did you mean 'MatMul'"),
        ({"op_types": ["Conv"]}, ValueError, "no float32 or float16 Conv node"),
        ({"exclude": ["nothing"]}, ValueError, "no node of the model"),
        ({"model": layer("double")}, ValueError, "no float32 or float16 Conv, Gemm or weighted MatMul node"),
        ({"model": one_node("y = MatMul(x, w)", w=np.inf * normal(16, 2))}, ValueError, "'MatMul_y' holds NaN or inf"),
        ({"exclude": ["*"]}, ValueError, "other than those excluded"),
        ({"compare_on": [{"y": 1, "z": 1}]}, ValueError, r"compare_on\[0\]: .* 'x' is missing"),
        ({"model": b"bytes"}, TypeError, "model must be a path"),
        ({"model": __file__}, ValueError, "test_onnx.py: this is not an ONNX model"),
        ({"model": one_node("y = Unknown(x)")}, ValueError, "ONNX Runtime cannot load it.*Unknown"),
        ({"output": "absent/int8.onnx"}, FileNotFoundError, "does not exist"),
    ],
)
def test_a_bad_argument_costs_no_batch(out, options, error, message):
    batches = iter(rows())
    with pytest.raises(error, match=message):
        gk.onnx.quantize(**{"model": layer(), "batches": batches, "output": out} | options)
    assert len(list(batches)) == 4
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize("batches", [[], [{"x": np.ones((0, 16))}]])
def test_no_data_is_an_error(out, batches):
    with pytest.raises(ValueError, match="no batches to calibrate on"):
        gk.onnx.quantize(layer(), batches, out)


def test_a_quantized_model_is_refused(tmp_path, out):
    gk.onnx.quantize(layer(), rows(), out)
    with pytest.raises(ValueError, match="quantized already"):
        gk.onnx.quantize(out, rows(), tmp_path / "twice.onnx")


@pytest.mark.filterwarnings("ignore:output 'y' is poor")
def test_an_outlier_coarsens_no_threshold(out):
    batches = rows()
    batches[0]["x"][0, 0] = 1e6
    exact = np.percentile(np.abs([batch["x"] for batch in batches]), 99.9, method="inverted_cdf")
    assert gk.onnx.calibrate(layer(), batches)["x"].threshold(percentile=99.9) == pytest.approx(exact, rel=0.03)
    found = gk.onnx.quantize(layer(), batches, out, percentile=99.9).tensors["x"]
    assert (found.threshold, found.clipped) == (pytest.approx(exact, rel=0.03), 3 / 3200)
    batches[0]["x"][0, 0] = 1e15
    with pytest.raises(ValueError, match="tensor 'x': its largest values are too far above the rest"):
        gk.onnx.quantize(layer(), batches, out, percentile=99.9)
