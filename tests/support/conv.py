"""The norms with a convolution: their oracle in float64 NumPy, and calls of them. In `inputs`, X is a list."""

import itertools
import math

import numpy as np
from hypothesis import strategies as st

import reference
from ortnorm import _core
from ortnorm._ops import ACTIVATIONS, OPS
from support import general

CONVS = ["GroupNormConv", "InstanceNormConv", "BatchNormConv", "Conv", "ChannelNormConv", "ScaledConv"]
ALGORITHMS = ["planar", "direct", "winograd", "indirect", "depthwise", "grouped", "pointwise"]
BOUND = 1e-5  # on reference.error


def _normalized(op, inputs, a):
    if op in ("Conv", "ScaledConv"):
        x = np.concatenate(inputs["X"], 1).astype(np.float64) * np.asarray(inputs.get("mod_scale", 1), np.float64)
        return {"Y": reference.activate(x, a["activation"], a["alpha"])}
    norm = op.removesuffix("Conv")
    if norm == "ChannelNorm":
        given = {name: inputs[name] for name in OPS["LayerNorm"].inputs if name in inputs}
        given["X"] = np.concatenate(inputs["X"], 1)
        attributes = {name: value for name, value in a.items() if not name.startswith("output")}
        return general.oracle("GeneralNorm", given, **attributes, axis=1, axis_count=1)
    given = {name: inputs[name] for name in OPS[norm].inputs if name in inputs}
    given["X"], *given["more"] = inputs["X"]
    return reference.norm(norm, given, **{name: a[name] for name in OPS[norm].attributes if name in a})


def _correlate(x, w, strides, dilations):
    sizes = [
        (n - (k - 1) * d - 1) // s + 1 for n, k, s, d in zip(x.shape[2:], w.shape[2:], strides, dilations, strict=True)
    ]
    y = np.zeros((len(x), *sizes, len(w)))
    for tap in itertools.product(*map(range, w.shape[2:])):
        window = [
            slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in zip(tap, dilations, sizes, strides, strict=True)
        ]
        y += np.tensordot(x[(..., *window)], w[(..., *tap)], (1, 1))
    return np.moveaxis(y, -1, 1)


def _scatter(x, w, strides, output_padding):
    """ConvTranspose before it is cropped: each element of x adds a copy of the kernel."""
    axes = list(zip(x.shape[2:], strides, strict=True))
    sizes = [(n - 1) * s + k + extra for (n, s), k, extra in zip(axes, w.shape[2:], output_padding, strict=True)]
    y = np.zeros((len(x), w.shape[1], *sizes))
    for tap in itertools.product(*map(range, w.shape[2:])):
        window = [slice(t, t + (n - 1) * s + 1, s) for t, (n, s) in zip(tap, axes, strict=True)]
        y[(..., *window)] += np.moveaxis(np.tensordot(x, w[(..., *tap)], (1, 0)), -1, 1)
    return y


@np.errstate(all="ignore")
def oracle(op, inputs, **attributes):
    """Every output by its name."""
    a = {**OPS[op].attributes, **attributes}
    results = _normalized(op, inputs, a)
    x, w = results["Y"], inputs["W"].astype(np.float64)
    axes = w.ndim - 2
    strides, dilations, upsample = (a[name] or [1] * axes for name in ("strides", "dilations", "upsample"))
    pads = np.reshape(a["pads"] or [0] * 2 * axes, (2, axes)).T
    if a["transposed"]:
        y = _scatter(x, w, strides, a["output_padding"] or [0] * axes)
        y = y[(..., *(slice(before, -after or None) for before, after in pads))]
    else:
        for axis, times in enumerate(upsample):
            x = np.repeat(x, times, axis + 2)
            indices = np.pad(np.arange(1, x.shape[axis + 2] + 1), pads[axis], a["pad_mode"])  # 0 stands for a zero
            x = np.take(np.insert(x, 0, 0, axis + 2), indices, axis + 2)
        groups = zip(np.split(x, a["group"], 1), np.split(w, a["group"]), strict=True)
        y = np.concatenate([_correlate(*group, strides, dilations) for group in groups], 1)
    if "B" in inputs:
        y = y + inputs["B"].astype(np.float64).reshape(-1, *[1] * axes)
    y = sum((inputs[name].astype(np.float64) for name in ("embedding", "residual") if name in inputs), y)
    return {**results, "Y": reference.activate(y, a["output_activation"], a["output_alpha"])}


def conv_slots(op, inputs):
    return [inputs.get(name) for name in OPS[op].inputs[:-1]] + inputs["X"]


def run_conv(op, inputs, outputs=("Y",), threads=1, out=None, **attributes):
    wanted = [OPS[op].outputs.index(name) for name in outputs]
    return dict(zip(outputs, _core.run(op, conv_slots(op, inputs), attributes, wanted, out, threads), strict=True))


def check_conv(op, inputs, results, attributes):
    want = oracle(op, inputs, **attributes)
    for name, got in results.items():
        assert got.dtype == inputs["W"].dtype
        assert reference.error(got, want[name]) <= BOUND, name


def plain_call(op, shape, filters, kernel, dtype=np.float32, seed=0, **attributes):
    """Inputs that give results of about 1, and attributes that keep the size unless they are given."""
    rng = np.random.default_rng(seed)
    channels = shape[1]
    layout = (channels, filters) if attributes.get("transposed") else (filters, channels // attributes.get("group", 1))
    inputs = {
        "W": (
            rng.standard_normal((*layout, *kernel))
            / math.sqrt(channels / attributes.get("group", 1) * math.prod(kernel))
        ).astype(dtype),
        "B": rng.standard_normal(filters).astype(dtype),
        "X": [rng.standard_normal(shape).astype(dtype)],
    }
    if op == "ScaledConv":
        inputs["mod_scale"] = rng.standard_normal((*shape[:2], *[1] * len(kernel))).astype(dtype)
    elif op != "Conv":
        inputs.update({name: rng.standard_normal(channels).astype(np.float32) for name in ("scale", "bias")})
    if op == "ChannelNormConv":
        inputs.update({name: inputs[name].reshape(-1, *[1] * len(kernel)) for name in ("scale", "bias")})
    if op == "BatchNormConv":
        inputs.update(mean=rng.standard_normal(channels), var=rng.uniform(0.5, 2, channels))
    defaults = {"pads": [size // 2 for size in kernel] * 2, "activation": "silu"}
    if op == "GroupNormConv":
        defaults["num_groups"] = math.gcd(channels, 32)
    return inputs, defaults | attributes


def _seldom(common, *others):
    return st.sampled_from([common] * 2 * len(others) + list(others))


_KERNELS = st.sampled_from(
    [(3, 3)] * 4 + [(3, 3, 3), (3, 3, 3), (1, 3, 3), (3,), (5,), (7,), (11,), (1, 7), (1, 1), (1, 1)]
) | st.lists(st.integers(1, 4), min_size=1, max_size=3).map(tuple)
_SIZES = {1: [1, 2, 3, 5, 8, 17, 33, 67, 130], 2: [1, 1, 2, 3, 4, 5, 7, 8, 9, 13, 19], 3: [1, 2, 3, 4, 5, 9]}
_CHANNELS = st.sampled_from([1, 2, 3, 4, 6, 7, 8, 9, 16, 17, 24, 33])
_GROUPS = st.sampled_from([(1, 1)] * 4 + [(1, 2), (3, 1), (4, 4), (5, 7), (8, 16), (16, 16)])  # channels and filters


@st.composite
def _geometry(draw, kernel):
    """Spatial sizes and the attributes that go with them. Half are the plain case that Winograd's algorithm needs."""

    def each(values):
        return [draw(values) for _ in kernel]

    ones = [1] * len(kernel)
    sizes = each(st.sampled_from(_SIZES[len(kernel)]))
    form = draw(st.sampled_from(["plain", "plain", "strided", "transposed"]))
    strides = ones if form == "plain" else each(st.integers(1, 3))
    pads = [k // 2 for k in kernel] * 2 if draw(st.booleans()) else each(st.integers(0, 4)) + each(st.integers(0, 4))
    attributes = {"strides": strides, "pads": pads}
    if form == "transposed":
        attributes.update(transposed=1, output_padding=[draw(st.integers(0, stride - 1)) for stride in strides])
        dilations = upsample = ones
    else:
        dilations = ones if form == "plain" else each(_seldom(1, 2, 3))
        upsample = draw(_seldom(ones, [2] * len(kernel), each(st.integers(1, 3))))
        mode = draw(_seldom("constant", "reflect", "edge", "wrap"))
        attributes.update(dilations=dilations, upsample=upsample, pad_mode=mode)
    for axis, k in enumerate(kernel):  # Sizes grow until they are valid.
        before, after = pads[axis], pads[axis + len(kernel)]
        if form == "transposed":
            least = math.ceil((before + after + 1 - k) / strides[axis]) + 1
        else:
            reflected = max(before, after) + 1 if mode == "reflect" else 0
            least = math.ceil(max((k - 1) * dilations[axis] + 1 - before - after, reflected) / upsample[axis])
        sizes[axis] = max(sizes[axis], least)
    return sizes, attributes


@st.composite
def conv_calls(draw, op):
    """Inputs by name, the outputs wanted, and attributes, over every slot and attribute."""
    kernel, seed = draw(_KERNELS), draw(st.integers(0, 2**16))
    sizes, geometry = draw(_geometry(kernel))
    shape = [draw(_seldom(1, 2, 2, 3, 0)), draw(_CHANNELS), *sizes]
    dtype = draw(_seldom(np.float32, np.float16))
    filters = draw(_CHANNELS)
    if "transposed" not in geometry and draw(_seldom(False, True)):
        geometry["group"] = groups = shape[1]
        shape[1], filters = (groups * size for size in draw(_GROUPS))
    inputs, attributes = plain_call(op, shape, filters, kernel, dtype, seed, **geometry)
    attributes.update(activation=draw(st.sampled_from(ACTIVATIONS)), alpha=0.25, output_alpha=0.5)
    attributes["output_activation"] = draw(_seldom("none", *ACTIVATIONS))
    if op == "GroupNormConv":
        attributes["num_groups"] = draw(st.sampled_from([n for n in range(1, shape[1] + 1) if shape[1] % n == 0]))
    rng = np.random.default_rng(seed + 1)

    def chance():
        return draw(_seldom(False, True))

    def thinned(sizes):
        return [1 if chance() else size for size in sizes[draw(_seldom(0, 1, 2, len(sizes))) :]]

    def add(name, sizes, its_type=dtype):
        if chance():
            inputs[name] = np.asarray(rng.standard_normal(sizes)).astype(its_type)

    if op == "ChannelNormConv":
        attributes |= general.random_deviation(rng)
    if "Norm" in op:
        attributes["epsilon"] = draw(st.sampled_from([2**-17, 0.5]))
        add("skip", shape if draw(st.booleans()) else thinned(shape))
        add("skip_bias", thinned(shape))
        for name in ("mod_scale", "mod_bias"):
            add(name, thinned([*shape[:2], *[1] * len(kernel)]), draw(st.sampled_from(reference.FLOATS)))
    for name in ["B"] + ["scale", "bias"] * (op not in ("BatchNormConv", "Conv", "ScaledConv")):
        if chance():
            del inputs[name]
    if chance():
        cuts = draw(st.lists(st.integers(0, shape[1]), min_size=1, max_size=3))
        inputs["X"] = np.split(inputs["X"][0], sorted(cuts), 1)
    product = oracle(op, inputs, **attributes)["Y"].shape
    wider = [draw(st.sampled_from([1, 2, 0])) if size == 1 and chance() else size for size in product]
    add("embedding", draw(st.sampled_from([[*product[:2], *[1] * len(kernel)], thinned(wider)])))
    add("residual", draw(st.sampled_from([product, thinned(wider)])))
    return inputs, ["Y"] + ["Sum"] * ("Norm" in op and chance()), attributes
