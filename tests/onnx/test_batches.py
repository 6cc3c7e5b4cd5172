"""Batches are cut, filled and unpadded only where that changes nothing."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.onnx._api import opened
from gpukern.onnx._feeder import Feeder
from tests.onnx.graphs import build, decibels, layer, normal, one_node, outputs, rows, sqnr

LENGTH = 24


def recurrent(steps="steps"):
    """Time runs along axis 0. The cells forget little, so the states grow long after the first few steps."""
    text = f"""(float[{steps}, batch, 64] x) => (float[?, ?, ?, 8] y) {{
        states = LSTM<hidden_size = 16>(x, w, r, b)  y = MatMul(states, head) }}"""
    bias = np.repeat(np.float32([-3, 3, 6, 1, 0, 0, 0, 0]), 16)[None]
    return build(text, w=normal(1, 64, 64, scale=0.05), r=normal(1, 64, 16, scale=0.05), b=bias, head=normal(16, 8))


def loud_padding(shape="batch, length", kind="int64", mask="mask", inverted=False, positions=False, pooled=False):
    """One attention layer, whose token 0 is far louder than the others."""
    hidden = "Identity(marks)" if inverted else "Sub(one, marks)"
    places = "size = Shape<start = 1, end = 2>(ids)  own = Slice(places, first, size)  x = Add(looked_up, own)"
    pooling = "weighted = MatMul(shown, down)  y = Flatten(weighted)"
    text = f"""(int64[{shape}] ids, {kind}[{shape}] {mask}) => (float[{"?, 16" if pooled else "?, ?, 16"}] y) {{
        looked_up = Gather(table, ids)  {places if positions else "x = Identity(looked_up)"}
        q = MatMul(x, wq)  k = Transpose<perm = [0, 2, 1]>(x)  scores = MatMul(q, k)
        floats = Cast<to = 1>({mask})  marks = Unsqueeze(floats, second)  hidden = {hidden}  shown = Sub(one, hidden)
        bias = Mul(hidden, least)  masked = Add(scores, bias)  weights = Softmax(masked)
        mixed = MatMul(weights, x)  sum = Add(x, mixed)  down = MatMul(sum, w)
        {pooling if pooled else "y = Identity(down)"} }}"""
    constants = {"one": np.float32(1), "least": np.float32(-1e9), "first": np.array([0]), "second": np.array([1])}
    table = normal(50, 16) * np.float32([30] + [1] * 49)[:, None]
    weights = {"wq": normal(16, 16, scale=0.05), "w": normal(16, 16, seed=1), "places": normal(LENGTH, 16, scale=0.3)}
    return build(text, table=table, **weights, **constants)


def single_sentences(count):
    rng = np.random.default_rng(0)
    sentences = [rng.integers(1, 50, (1, rng.integers(3, 12))) for _ in range(count)]
    return [{"ids": ids, "mask": np.ones_like(ids)} for ids in sentences]


def padded(sentences, length=LENGTH, left=False):
    def pad(row):
        return np.pad(row[0], (0, length - row.size)[:: -1 if left else 1])

    return {name: np.stack([pad(sentence[name]) for sentence in sentences]) for name in sentences[0]}


def can_cut(model, x):
    with opened(model) as source:
        return Feeder(source).can_cut({"x": x})


AXIS, W = np.array([0]), normal(16, 16)
ROWS_MEET = {
    "a running sum": one_node("h = CumSum(x, axis)  y = MatMul(h, w)", axis=np.array(0), w=W),
    "less the mean": one_node("m = ReduceMean<axes = [0]>(x)  h = Sub(x, m)  y = MatMul(h, w)", w=W),
    "pooled": one_node("h = MatMul(x, w)  y = ReduceMax<axes = [0]>(h)", w=W),
    "attention": one_node("t = Transpose(x)  s = MatMul(x, t)  p = Softmax(s)  y = MatMul(p, x)"),
    "in pairs": one_node("h = Reshape(x, shape)  y = MatMul(h, w)", shape=np.array([-1, 32]), w=normal(32, 4)),
    "a long echo": one_node(
        "t = Transpose(x)  u = Unsqueeze(t, axis)  c = Conv<pads = [500, 0], dilations = [500]>(u, k)"
        "  y = Squeeze(c, axis)",
        axis=AXIS,
        k=normal(4, 16, 2),
    ),
    "behind equal labels": build(
        "(float[n, 16] x) => (int64[n, 1] y) { h = CumSum(x, axis)  s = Add(h, b)  y = ArgMax<axis = 1>(s) }",
        axis=np.array(0),
        b=np.arange(16, dtype="f4") * 200,
    ),
}
ROWS_STAND_ALONE = {
    "a layer": layer(),
    "float16": layer("float16"),
    "rows on another axis": one_node("h = MatMul(x, w)  y = Transpose(h)", w=W),
    "several for each row": one_node("y = Reshape(x, shape)", shape=np.array([-1, 4])),
    "labels": build("(float[n, 16] x) => (int64[n, 1] y) { h = MatMul(x, w)  y = ArgMax<axis = 1>(h) }", w=W),
}


@pytest.mark.parametrize("kind", [*ROWS_MEET, *ROWS_STAND_ALONE])
def test_rows_are_cut_only_if_they_stand_alone(kind):
    assert can_cut((ROWS_MEET | ROWS_STAND_ALONE)[kind], normal(600, 16)) == (kind in ROWS_STAND_ALONE)


def test_rows_that_are_all_alike_settle_nothing():
    with opened(ROWS_MEET["less the mean"]) as source:
        feeder = Feeder(source)
        assert [feeder.can_cut({"x": x}) for x in (np.ones((4, 16)), normal(4, 16))] == [True, False]


def test_a_lone_sequence_is_not_divided_for_judging(out):
    report = gk.onnx.quantize(recurrent(), rows(1, (100, 4, 64)), out)
    assert report.search_sqnr_db is None
    assert sqnr(recurrent(), out, rows(1, (100, 4, 64))) > 35


@pytest.mark.parametrize("batch", ["n", 1, 4])
def test_one_picture_gets_its_batch_axis(batch):
    model = build(f"(float[{batch}, 3, 8, 8] x) => (float[?, ?, ?, ?] y) {{ y = Conv(x, k) }}", k=normal(4, 3, 3, 3))
    picture, copies = normal(3, 8, 8), 4 if batch == 4 else 1
    expected = gk.onnx.calibrate(model, {"x": np.stack([picture] * copies)})
    assert gk.onnx.calibrate(model, {"x": picture}) == expected
    assert gk.onnx.calibrate(model, {"picture": picture, "label": np.array(3)}) == expected


def test_a_short_batch_is_filled_with_its_own_rows():
    x = normal(11, 16)
    expected = gk.onnx.calibrate(layer(batch=8), [{"x": x[:8]}, {"x": x[[8, 9, 10, 8, 9, 10, 8, 9]]}])
    assert gk.onnx.calibrate(layer(batch=8), [{"x": x[:8]}, {"x": x[8:]}]) == expected
    assert gk.onnx.calibrate(layer(batch=8), {"x": x}) == expected


@pytest.mark.parametrize(
    ("steps", "shape", "cause"),
    [("steps", (100, 64), "an axis is missing"), (100, (30, 2, 64), r"30 row\(s\) where the model takes 100")],
)
def test_an_axis_of_time_is_neither_added_nor_filled(steps, shape, cause):
    with pytest.raises(ValueError, match=f"{cause}, and .* axis 0 is not a batch axis"):
        gk.onnx.calibrate(recurrent(steps), {"x": normal(*shape)})


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pooled": True},
        {"kind": "float"},
        {"shape": "?, ?"},
        {"shape": "1, length"},
        {"mask": "input_2"},
        {"mask": "key_padding_mask", "kind": "bool", "inverted": True},
    ],
    ids=str,
)
def test_padded_text_counts_as_unpadded(options, left):
    def renamed(batch):
        return {"ids": batch["ids"], options.get("mask", "mask"): batch["mask"] ^ options.get("inverted", False)}

    model, sentences = loud_padding(**options), single_sentences(5)
    nothing = {name: array[:, :0] for name, array in sentences[0].items()}
    got = gk.onnx.calibrate(model, renamed(padded([*sentences, nothing], left=left)))
    assert got == gk.onnx.calibrate(model, map(renamed, sentences))


@pytest.mark.parametrize("penalty", [-1e4, -np.inf])
def test_a_mask_that_is_added_to_the_scores_marks_padding_too(penalty):
    text = """(float[n, length, 16] x, float[n, 1, length] bias) => (float[n, length, 16] y) {
        k = Transpose<perm = [0, 2, 1]>(x)  scores = MatMul(x, k)  masked = Add(scores, bias)
        weights = Softmax(masked)  y = MatMul(weights, x) }"""
    model, x, lengths = build(text), normal(3, 9, 16, scale=0.3), np.array([9, 2, 5])
    bias = np.where(np.arange(9) < lengths[:, None, None], 0, penalty)
    unpadded = [{"x": x[[row], :length], "bias": bias[[row], :, :length]} for row, length in enumerate(lengths)]
    assert gk.onnx.calibrate(model, {"x": x, "bias": bias}) == gk.onnx.calibrate(model, unpadded)


@pytest.mark.parametrize("form", ["keys", "pairs", "causal", "left"])
def test_a_square_mask_marks_padding_too(form):
    text = """(float[n, length, 16] x, float[n, length, length] bias) => (float[n, length, 16] y) {
        k = Transpose<perm = [0, 2, 1]>(x)  scores = MatMul(x, k)  masked = Add(scores, bias)
        weights = Softmax(masked)  y = MatMul(weights, x) }"""

    def batch(x, is_token):
        queries = is_token[:, :, None] if form == "pairs" else np.ones((x.shape[1], 1), bool)
        is_seen = is_token[:, None] & (np.tri(x.shape[1], dtype=bool) if form in ("causal", "left") else queries)
        return {"x": x, "bias": np.where(is_seen, 0, -1e9)}

    model, x, is_token = build(text), normal(3, 9, 16, scale=0.3), np.arange(9) < np.array([[9], [2], [5]])
    is_token = is_token[:, ::-1] if form == "left" else is_token
    unpadded = [batch(row[own][None], own[own][None]) for row, own in zip(x, is_token, strict=True)]
    got = gk.onnx.calibrate(model, batch(x, is_token))
    assert got == gk.onnx.calibrate(model, unpadded)
    assert got["x"].count == 16 * 16


@pytest.mark.parametrize(("name", "steps"), [("lengths", "steps"), ("seq_len", 9), ("speaker", "steps")])
def test_lengths_mark_padding_too(name, steps):
    text = f"""(float[n, {steps}, 16] x, int32[n] {name}) => (float[n, ?, 2, 8] y) {{
        by_time = Transpose<perm = [1, 0, 2]>(x)
        states = GRU<hidden_size = 8, direction = "bidirectional">(by_time, w, r, "", {name})
        y = Transpose<perm = [2, 0, 1, 3]>(states) }}"""
    model, lengths = build(text, w=normal(2, 24, 16, scale=0.2), r=normal(2, 24, 8, scale=0.2)), np.array([9, 2, 5])
    x = np.where(np.arange(9)[:, None] < lengths[:, None, None], normal(3, 9, 16), np.float32(-80))
    got = gk.onnx.calibrate(model, {"x": x, name: lengths})["x"]
    assert got.min == (-80 if name == "speaker" else x[x > -80].min())


@pytest.mark.parametrize(("steps", "count"), [("steps", 3), ("steps", 9), (9, 3), ("steps", 1)])
def test_padding_is_left_out_where_time_comes_first(steps, count):
    text = f"""(float[{steps}, n, 16] x, int32[n] lengths, float[1, n, 8] first) => (float[1, n, 8] y) {{
        states, y = GRU<hidden_size = 8>(x, w, r, "", lengths, first) }}"""
    model, lengths = build(text, w=normal(1, 24, 16, scale=0.2), r=normal(1, 24, 8)), np.resize([2, 9, 5], count)
    x = np.where((np.arange(9)[:, None] < lengths)[..., None], normal(9, count, 16), np.float32(-80))
    got = gk.onnx.calibrate(model, {"x": x, "lengths": lengths, "first": normal(1, count, 8)})["x"]
    assert (got.min, got.max) == (x[x > -80].min(), x.max())


@pytest.mark.parametrize(("options", "left"), [({"shape": f"4, {LENGTH}"}, False), ({"positions": True}, True)])
def test_padding_that_cannot_be_trimmed_sets_no_range(out, options, left):
    model, sentences = loud_padding(**options), single_sentences(48)
    batches = [padded(sentences[start : start + 4], left=left) for start in range(0, 48, 4)]
    report = gk.onnx.quantize(model, batches, out, method="max", smooth=False, max_float=0)
    assert report.tensors["sum"].threshold < 10
    exact, got = (
        [y[batch["mask"] == 1] for y, batch in zip(outputs(each, batches), batches, strict=True)]
        for each in (model, out)
    )
    assert decibels(exact, got) > 35


@pytest.mark.parametrize("name", ["mask", "token_type_ids"])
def test_places_that_the_results_depend_on_are_counted(out, name):
    text = f"""(float[n, length] x, float[n, length] {name}) => (float[n, 4] y) {{
        h = Add(x, {name})  total = ReduceMax<axes = [1]>(h)  spread = Mul(total, v)  y = MatMul(spread, w) }}"""
    model, marks = build(text, v=np.ones(4, "f4"), w=normal(4, 4)), np.float32([[1, 1, 0, 0]])
    batch = {"x": np.float32([[1, 2, 50, 3]]), name: marks}
    report = gk.onnx.quantize(model, [batch], out)
    assert report.tensors["spread"].high >= 50
    assert ("Places that 'mask' masks were counted" in str(report)) == (name == "mask")


def test_zeros_and_ones_that_mask_nothing_are_no_padding():
    model = build("(float[n, length] x, float[n, length] kind) => (float[n, length] y) { y = Add(x, kind) }")
    assert gk.onnx.calibrate(model, {"x": normal(1, 4), "kind": [[0.0, 0.0, 1.0, 1.0]]})["y"].count == 4


def test_a_key_that_the_model_lacks_is_left_out_and_named(out):
    sentences = single_sentences(4)
    more = [batch | {"token_type_ids": 0 * batch["ids"], "words": [["a"], ["b", "c"]]} for batch in sentences]
    report = gk.onnx.quantize(loud_padding(), more, out)
    assert report == gk.onnx.quantize(loud_padding(), sentences, out)
    assert "no such input: 'token_type_ids', 'words'." in str(report)


@pytest.mark.parametrize("dtype", ["i8", "i4", "u2", "i2"])
def test_raw_pixels_are_refused_in_any_integer_type(dtype):
    pixels = np.arange(256).reshape(16, 16)
    with pytest.raises(TypeError, match="integers from 0 to 255 look like raw pixels"):
        gk.onnx.calibrate(layer(), {"x": pixels.astype(dtype)})
    assert gk.onnx.calibrate(layer(), {"x": pixels.astype("f4")})["x"].max == 255
    assert gk.onnx.calibrate(layer(), {"x": pixels.astype(dtype) % 10})["x"].max == 9
