"""Which convolutions can be taken, where they are found, and what the cost model is told of them."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ortnorm
from ortnorm._session._providers import Device
from support.convolutions import check, model, weights
from support.fusion import assert_close, random_feeds, session


@pytest.mark.parametrize("opset", [7, 10, 11, 22])
@pytest.mark.parametrize(
    ("node", "kernel", "shape"),
    [
        ("Conv<pads=[2,1], dilations=[2]>", (5,), "B,4,9"),
        ("Conv<strides=[2,1], pads=[0,1,1,0]>", (3, 2), "B,4,H,W"),
        ("Conv<pads=[1,1,1,1,1,1], kernel_shape=[3,3,3]>", (3, 3, 3), "B,4,T,H,W"),
        ('Conv<auto_pad="VALID">', (3, 3), "B,4,H,W"),
        ('Conv<auto_pad="SAME_UPPER">', (2, 3), "B,4,H,W"),
        ('Conv<auto_pad="SAME_LOWER">', (4, 3), "B,4,H,W"),
        ('Conv<auto_pad="SAME_UPPER", strides=[2,3]>', (3, 4), "B,4,6,7"),
        ('Conv<auto_pad="SAME_LOWER", strides=[2,2]>', (3, 3), "B,4,6,7"),
        ("ConvTranspose<strides=[2,3], pads=[1,0,1,1], output_padding=[1,2]>", (3, 3), "B,4,H,W"),
        ('ConvTranspose<auto_pad="SAME_UPPER", strides=[2,2]>', (3, 4), "B,4,H,W"),
        ('ConvTranspose<auto_pad="SAME_LOWER", strides=[2,2]>', (3, 2), "B,4,H,W"),
    ],
)
def test_geometries(node, kernel, shape, opset, layers):
    original = model(f"y = {node}(x, w, b)", f"float[{shape}] x", opset=opset, w=weights(4, 4, *kernel))
    assert [fused.op for fused in check(original).report.fused] == ["Conv"]


def test_float16(layers):
    body = "n = InstanceNormalization(x, s, b)  v = Relu(n)  c = Conv<pads=[1,1,1,1]>(v, w, b)  y = Add(c, x)"
    constants = {"w": weights(4, 4, 3, 3, dtype="e"), "b": weights(4, dtype="e"), "s": np.ones(4, "e")}
    result = check(model(body, "float16[B,4,H,W] x", "float16[] y", **constants), 3e-3)
    assert [op for op in result.ops if op != "Cast"] == ["InstanceNormConv"]


@pytest.mark.parametrize(
    "between",
    [
        "p = Identity(a)",
        "sizes = Shape(x)  p = Reshape(a, sizes)",
        "t = Transpose(a)  p = Transpose(t)",
        "u, v = Split<axis=1, num_outputs=2>(a)  m = Abs(v)  p = Concat<axis=1>(u, m)",
        "j = Concat<axis=0>(x, a)  unused, p = Split<axis=0, num_outputs=2>(j)",
    ],
)
def test_float16_is_not_rounded_between_nodes(between, layers):
    """The second layer takes away what the first has added, which float16 could not hold beside the data."""
    body = f"a = Conv(x, w, far)  {between}  q = Neg(p)  c = Conv(q, w)  y = Conv(c, w, far)"
    constants = {"w": np.eye(4, dtype="e").reshape(4, 4, 1, 1), "far": np.full(4, 1000, "e")}
    original = model(body, "float16[B,4,H,W] x", "float16[] y", **constants)
    feeds, ours = random_feeds(original), ortnorm.InferenceSession(original)
    assert len(ours.report.fused) == 3
    assert_close(ours.run(None, feeds), [-feeds["x"]], 1e-3)


@pytest.mark.parametrize(("groups", "filters"), [(2, 6), (4, 4), (4, 8)])
@pytest.mark.parametrize("opset", [9, 19])
def test_groups(groups, filters, opset, layers):
    body = f"n = InstanceNormalization(x, s, b)  c = Conv<group={groups}, pads=[1,1,1,1]>(n, w)  y = Mul(c, k)"
    original = model(body, opset=opset, w=weights(filters, 4 // groups, 3, 3), k=(filters, 1, 1))
    assert check(original).ops == ["InstanceNormConv"]


@pytest.mark.parametrize(
    ("gain", "is_taken"), [("B,4,1,1", True), ("4,1,1", True), ("3,1,1,1", True), ("B,4,H,1", False)]
)
def test_a_gain_for_each_sample_and_channel(gain, is_taken, layers):
    original = model("m = Mul(g, x)  y = Conv(m, w)", f"float[B,4,H,W] x, float[{gain}] g")
    result = check(original, x=(1, 4, 6, 4))
    assert result.ops == (["ScaledConv"] if is_taken else ["Mul", "Conv"])


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("y = Clip(c, zero, six)", "relu6"),
        ("y = Sigmoid(c)", "sigmoid"),
        ("y = HardSigmoid<alpha=0.25>(c)", "hard_sigmoid"),
        ("y = HardSwish(c)", "hard_swish"),
        ("g = HardSigmoid<alpha=0.1666667>(c)  y = Mul(g, c)", "hard_swish"),
        ("t = Add(c, three)  g = Clip(t, zero, six)  m = Mul(c, g)  y = Div(m, six)", "hard_swish"),
        ("y = Clip(c, zero, three)", None),
        ("y = HardSigmoid<beta=0.25>(c)", None),
        ("g = HardSigmoid(c)  y = Mul(g, c)", None),
        ("t = Add(c, three)  g = Clip(t, zero, three)  m = Mul(c, g)  y = Div(m, six)", None),
    ],
)
def test_the_activations_of_mobile_networks(body, name, layers):
    original = model(f"c = Conv(x, w)  {body}", w=4 * weights(4, 4, 3, 3), zero=0.0, three=3.0, six=6.0)
    assert check(original).report.fused[0].absorbed == ((name,) if name else ())


def test_a_quantized_convolution_is_reported():
    body = "q = Cast<to=2>(x)  c = ConvInteger(q, whole)  y = Cast<to=1>(c)"
    report = ortnorm.optimize(model(body, whole=np.ones((4, 4, 3, 3), np.uint8)), convolutions=True).report
    assert [(entry.op, entry.reason) for entry in report.skipped_convolutions] == [("ConvInteger", "it is quantized")]


def test_weights_behind_casts_and_constant_nodes(layers):
    body = """wide = Cast<to=1>(half)  same = Identity(wide)  bias = Constant<value=float[4]{1,2,3,4}>()
        c = Conv(x, same, bias)  m = Mul(c, k)  y = Conv<pads=[1,1,1,1]>(m, same, bias)"""
    result = check(model(body, half=weights(4, 4, 3, 3, dtype="e"), k=(4, 1, 1)))
    assert [fused.absorbed for fused in result.report.fused] == [("scale",), ()]


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("c = Conv(x, given)  y = Mul(c, k)", ["Conv", "Mul"]),
        ("c = Conv(x, given, b)  y = Add(c, k)", ["Conv"]),
        ("v = ReduceMean<axes=[1,2,3], keepdims=0>(given)  c = Conv(x, w, v)  y = Add(c, k)", ["ReduceMean", "Conv"]),
        ("d = DequantizeLinear(bytes, step)  c = Conv(x, d)  y = Mul(c, k)", ["DequantizeLinear", "Conv", "Mul"]),
        ("m = Conv<pads=[1,1,1,1]>(given, w)  r = Relu(m)  y = Conv(x, r)", ["Conv", "Conv"]),
        ("m = InstanceNormalization(given, s, b)  y = ConvTranspose(x, m)", ["InstanceNorm", "Conv"]),
        ("c = Conv(x, given)  v = Exp(s)  y = BatchNormalization(c, s, b, b, v)", ["Conv", "Exp", "BatchNorm"]),
        ("y = Conv(w, given)", ["Conv"]),
        ("r = Relu(given)  y = Conv(r, r)", ["Relu", "Conv"]),
    ],
)
def test_weights_that_are_computed_on_each_run(body, ops, layers):
    constants = {"bytes": (weights(4, 4, 3, 3) * 200).astype(np.int8), "step": 0.01, "k": (4, 1, 1)}
    result = check(model(body, "float[B,4,H,W] x, float[4,4,3,3] given", opset=17, **constants))
    assert (result.ops, result.report.skipped_convolutions) == (ops, [])
    assert not layers[0][-1].is_fixed


def test_an_empty_batch_and_data_of_unknown_rank(layers):
    original = model("n = InstanceNormalization(x, s, b)  y = Conv(n, w)", "float[] x")
    assert check(original, x=(2, 4, 5, 5)).ops == ["InstanceNormConv"]
    assert check(model("y = Conv(x, w)"), x=(0, 4, 5, 5)).report.fused


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = ConvTranspose<group=2>(x, halves)", "transposed and has groups"),
        ("y = Conv(x, given)", "of static sizes"),
        ("q = Cast<to=3>(x)  d = DequantizeLinear(q, step)  y = Conv(d, w)", "quantized region"),
        (
            "d = DequantizeLinear(bytes, step)  c = Conv(x, d)  r = Relu(c)"
            "  q = QuantizeLinear(r, step)  y = Cast<to=1>(q)",
            "quantized region",
        ),
        ("c = Conv(x, w)  q = QuantizeLinear(c, step)  y = DequantizeLinear(q, step)", "quantized region"),
        ('y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)', "dynamic size"),
        ("y = ConvTranspose<dilations=[2,2]>(x, w)", "dilation"),
        ("y = ConvTranspose<output_shape=[7,5]>(x, w)", "output_shape"),
        ("y = Conv(w, w)", "data is constant"),
    ],
)
def test_a_convolution_that_stays_gives_its_reason_apart_from_the_norms(body, reason, layers):
    constants = {"halves": weights(4, 2, 3, 3), "bytes": np.ones((4, 4, 3, 3), np.int8), "step": 0.1}
    report = check(
        model(body, "float[B,4,H,W] x, float[4,4,K,K] given", opset=17, **constants), given=(4, 4, 3, 3)
    ).report
    assert (report.changed, report.skipped) == (False, [])
    assert [reason in entry.reason for entry in report.skipped_convolutions] == [True]


@pytest.mark.parametrize("condition", [False, True])
def test_in_subgraphs_but_not_across_their_border(condition, layers):
    body = """outer = InstanceNormalization(x, s, b)  y = If(c) <
        then_branch = a () => (float[] t) { t = Conv(outer, w) },
        else_branch = e () => (float[] f) { n = InstanceNormalization(x, s, b)  v = Conv(n, w)  f = Relu(v) }>"""
    report = check(model(body, "float[B,4,H,W] x, bool c"), c=np.array(condition)).report
    assert [(fused.op, fused.scope) for fused in report.fused] == [
        ("InstanceNorm", ""),
        ("Conv", "If.then_branch"),
        ("InstanceNormConv", "If.else_branch"),
    ]


def test_in_a_local_function(layers):
    function = '<domain: "local", opset_import: ["" : 19]> layer (x, k) => (y) { c = Conv(x, k)  y = Relu(c) }'
    assert check(model("y = local.layer(x, w)", functions=function)).report.fused[0].absorbed == ("relu",)


def test_the_cost_model_sees_sizes_neighbours_and_layouts(layers):
    body = """a = Conv<strides=[2,2]>(x, w)  r = Relu(a)  d = Conv<group=4, pads=[1,1,1,1]>(r, depthwise)
        n = InstanceNormalization(d, s, b)  c = Conv(n, wide)  y = Relu(c)"""
    original = model(body, "float[1,4,9,W] x", depthwise=weights(4, 1, 3, 3), wide=weights(8, 4, 1, 1))
    ortnorm.optimize(original, convolutions=True)
    first, middle, last = layers[0]
    assert [layer.state for layer in layers[0]] == ["candidate"] * 3
    assert (first.batch, first.sizes, first.strides, first.after) == (1, (4, None), (2, 2), ("relu",))
    assert (last.channels, last.filters, last.kernel, last.before) == (4, 8, (1, 1), ("norm",))
    assert (middle.groups, middle.producers, middle.consumers) == (4, [(first, True)], [(last, False)])
    assert [(layer.plain_input, layer.plain_output) for layer in layers[0]] == [
        (True, False),
        (False, True),
        (True, True),
    ]


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_the_cost_model_sees_a_pool_that_takes_the_blocked_layout(op, layers):
    body = f"a = Conv(x, first)  p = {op}<kernel_shape=[2,2], strides=[2,2]>(a)  y = Conv(p, last)"
    original = model(body, "float[1,4,6,6] x", first=weights(16, 4, 1, 1), last=weights(4, 16, 1, 1))
    assert check(original).ops == ["Conv", op, "Conv"]
    first, pool, last = layers[0]
    assert (pool.state, pool.groups, pool.sizes) == ("pool", 16, (3, 3))
    assert (pool.producers, pool.consumers) == ([(first, True)], [(last, True)])


@pytest.mark.parametrize(("channels", "shrinkages"), [(3, [2, 4, 8, 4]), (4, [None] * 4)])
def test_the_cost_model_follows_the_strides_of_a_backbone(layers, channels, shrinkages):
    body = """a = Conv<strides=[2,2]>(x, first)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
        c = Conv<strides=[2,2]>(p, point)  r = Relu(c)  u = Resize(r, , scales)  y = Conv(u, point)"""
    constants = {"first": weights(4, channels, 1, 1), "point": weights(4, 4, 1, 1)}
    scales = np.array([1, 1, 2, 2], np.float32)
    ortnorm.optimize(model(body, f"float[1,{channels},H,W] x", scales=scales, **constants), convolutions=True)
    assert [layer.shrinkage for layer in layers[0]] == shrinkages


@pytest.mark.parametrize(
    ("sizes", "stride", "pads"),
    [("1,4,9,9", 2, [0, 0, 1, 1]), ("B,4,9,12", 2, [0, 0, 1, 2]), ("1,4,9,W", 2, None), ("1,4,9,9", 3, None)],
)
def test_pads_that_are_computed_in_floats(layers, sizes, stride, pads):
    body = """all = Shape(x)  sides = Gather(all, last)  real = Cast<to=1>(sides)  part = Div(real, stride)
        up = Ceil(part)
        whole = Mul(up, stride)  reach = Add(whole, stride)  room = Sub(reach, real)  total = Clip(room, zero)
        third = Div(total, stride)  low = Floor(third)  left = Sub(stride, low)  after = Add(left, odd)
        joined = Concat<axis=0>(none, after)  pads = Cast<to=7>(joined)  p = Pad(x, pads)  y = Conv(p, w)"""
    floats = {"stride": stride, "zero": 0, "none": [0] * 6, "odd": [0.5, 0.75 + ("12" in sizes) / 2]}
    constants = {name: np.array(value, np.float32) for name, value in floats.items()}
    result = check(model(body, f"float[{sizes}] x", last=np.array([2, 3]), **constants))
    assert (result.attributes.get("pads"), "Pad" in result.ops) == (pads, pads is None)


def test_a_depthwise_chain_is_not_split():
    body = """a = Conv(x, point)  r = Relu(a)  d = Conv<group=4, pads=[1,1,1,1]>(r, depthwise)  y = Conv(d, point)"""
    constants = {"point": weights(64, 64, 1, 1), "depthwise": weights(64, 1, 3, 3)}
    report = check(model(body.replace("=4", "=64"), "float[1,64,8,8] x", **constants)).report
    assert (report.changed, len(report.skipped_convolutions)) == (False, 3)


BLOCK = "n = InstanceNormalization(x, s, b)  y = Conv<pads=[1,1,1,1]>(n, w, b)"


@pytest.mark.parametrize(
    ("choice", "provider", "op"),
    [
        (None, "Azure", "InstanceNormConv"),
        (None, "CUDA", "InstanceNorm"),
        (True, "CUDA", "InstanceNormConv"),
        (False, "Azure", "InstanceNorm"),
    ],
)
def test_optimize_leaves_convolutions_where_there_is_a_gpu(choice, provider, op, monkeypatch, layers):
    providers = [f"{provider}ExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    report = ortnorm.optimize(model(BLOCK), convolutions=choice).report
    assert ([fused.op for fused in report.fused], report.skipped_convolutions) == ([op], [])


@pytest.mark.parametrize(("choice", "op"), [(None, "InstanceNormConv"), (False, "InstanceNorm")])
def test_a_session_takes_convolutions_unless_told_not_to(choice, op, layers):
    assert [fused.op for fused in ortnorm.InferenceSession(model(BLOCK), convolutions=choice).report.fused] == [op]


def test_a_cuda_session_splits_our_convolutions(monkeypatch, tmp_path, layers):
    original = model(BLOCK)
    optimized = ortnorm.optimize(original, convolutions=True).model
    for name in ("expected_device", "device_of"):
        monkeypatch.setattr(f"ortnorm._session._create.{name}", lambda *arguments: Device.CUDA)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    feeds = random_feeds(original)
    assert_close(
        ortnorm.InferenceSession(optimized, options).run(None, feeds), session(original).run(None, feeds), 1e-5
    )
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    assert [(node.domain, node.op_type) for node in nodes] == [("ai.ortnorm", "InstanceNorm"), ("", "Conv")]


@pytest.mark.parametrize(("activation", "stranded"), [("Relu", False), ("Tanh", True)])
def test_the_cost_model_learns_of_an_activation_that_only_onnxruntime_fuses(layers, activation, stranded):
    check(model(f"c = Conv<pads=[1,1,1,1]>(x, w)  y = {activation}(c)"))
    assert layers[0][0].strands_activation == stranded


@pytest.mark.parametrize(
    "middle",
    [
        "p, at = MaxPool<kernel_shape=[2,2]>(c)  f = Cast<to=1>(at)",
        "p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(c)  is_peak = Equal(p, c)  f = Cast<to=1>(is_peak)",
    ],
)
def test_the_ties_of_a_flat_region_stay_ties(middle, layers):
    body = f"a = Conv(x, w, b)  c = Conv(a, w, b)  {middle}  y = Conv(f, w)"
    original = model(body, "float[1,4,20,20] x", w=weights(4, 4, 3, 3))
    result = ortnorm.optimize(original)
    assert [fused.op for fused in result.report.fused] == ["Conv"]
    feeds = {"x": np.zeros((1, 4, 20, 20), "f")}
    assert_close(session(result.model, plugin=True).run(None, feeds), session(original).run(None, feeds), 1e-5)


@pytest.mark.parametrize(
    "reader",
    [
        "at = local.pool(c)",
        """last, at = Loop(two, , c) <body = b (int64 i, bool go, float[] v) => (bool on, float[] p, int64[] where) {
            on = Identity(go)  p, where = MaxPool<kernel_shape=[1,1]>(v) }>""",
    ],
)
def test_ties_are_found_in_functions_and_loops(reader, layers):
    function = '<domain: "local", opset_import: ["" : 19]> pool (x) => (at) { p, at = MaxPool<kernel_shape=[2,2]>(x) }'
    original = model(f"c = Conv(x, w)  {reader}  y = Cast<to=1>(at)", functions=function * ("local" in reader), two=2)
    assert not ortnorm.optimize(original, convolutions=True).report.changed
