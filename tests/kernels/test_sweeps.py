"""Dense rows take different paths, alone, few or many. Each must be right, and get the same bits on every path."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import reference
from ortnorm._ops import DOMAIN
from reference import FLOATS
from support.nodes import load, make_model, run, run_directly

TYPES = FLOATS[:3]
# Around each width at which a loop or its unrolling changes, for vectors of 4, 8 and 16.
WIDTHS = [*range(2, 18), 24, 49, 64, 65, 128, 129, 256, 257, 513, 1001, 2048, 2049, 4096, 4131, 8200]
FORMS = {
    "layer": ("LayerNorm", ("scale", "bias"), {}),
    "no bias": ("LayerNorm", ("scale",), {"activation": "relu"}),
    "rms": ("RMSNorm", ("scale",), {}),
    "rms with bias": ("RMSNorm", ("scale", "bias"), {"activation": "leaky_relu", "alpha": 0.2}),
    "residual": ("LayerNorm", ("scale", "bias", "skip"), {}),
    "residual and its bias": ("RMSNorm", ("scale", "skip", "skip_bias"), {}),
    "added row": ("LayerNorm", ("scale", "bias", "skip_bias"), {}),
    "instance": ("InstanceNorm", ("scale", "bias"), {"activation": "leaky_relu"}),
    "instance without weights": ("InstanceNorm", (), {}),
}


def _inputs(op, names, rows, width, dtype):
    rng = np.random.default_rng(width)
    shapes = {"X": (1, rows, width), "skip": (1, rows, width)}
    weights = rows if op == "InstanceNorm" else width
    return {name: rng.standard_normal(shapes.get(name, weights), np.float32).astype(dtype) for name in ("X", *names)}


def _row_alone(op, inputs, row, attributes):
    weights = slice(row, row + 1) if op == "InstanceNorm" else slice(None)
    alone = {name: value[:, row : row + 1] if value.ndim == 3 else value[weights] for name, value in inputs.items()}
    return run_directly(op, alone, **attributes)["Y"][0, 0]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_width(isa, form, dtype):
    op, names, attributes = FORMS[form]
    for width in WIDTHS:
        rows = 39 + 6000 // width
        inputs = _inputs(op, names, rows, width, dtype)
        want = reference.norm(op, inputs, **attributes)
        outputs = ("Y", "Sum") if "skip" in names and width % 2 else ("Y",)
        got = run_directly(op, inputs, outputs, **attributes)
        for name in outputs:
            assert reference.error(got[name], want[name]) <= 2e-6, (name, width)
        for row in (0, 1, 6, 19, rows - 5, rows - 1):
            assert got["Y"][0, row].tobytes() == _row_alone(op, inputs, row, attributes).tobytes(), (width, row)
        run_directly(op, inputs, outputs, threads=3, out=inputs["X"], **attributes)
        assert inputs["X"].tobytes() == got["Y"].tobytes(), f"in place, {width}"


@pytest.mark.parametrize("width", [3, 7, 24, 300, 2100])
@pytest.mark.parametrize("form", ["layer", "rms", "residual", "residual and its bias", "instance"])
@np.errstate(all="ignore")
def test_rows_that_stop_a_sweep_change_no_other(isa, form, width):
    op, names, attributes = FORMS[form]
    rows = 1_200_000 // width
    inputs = _inputs(op, names, rows, width, np.float32)
    want = run_directly(op, inputs, **attributes)["Y"][0]
    x = inputs["X"][0]
    odd = [0, rows // 7, rows // 3 + 1, rows // 2 + 2, rows - rows // 9, rows - 1]
    x[odd[0]] += 1e4
    x[odd[1], -1] = np.nan
    x[odd[2]] = 3e38 * np.sign(x[odd[2]])
    x[odd[3]] = 0.1
    x[odd[4]] *= 1e25
    x[odd[5], 0] = np.inf
    want[odd] = [_row_alone(op, inputs, row, attributes) for row in odd]
    for threads, out in [(1, None), (3, None), (2, inputs["X"])]:
        np.testing.assert_array_equal(run_directly(op, inputs, threads=threads, out=out, **attributes)["Y"][0], want)


@pytest.mark.parametrize("varying", ["mod_scale", "skip"])
def test_operands_that_vary_along_one_outer_axis(isa, varying):
    rng = np.random.default_rng(0)
    for shape in [(3, 1, 40), (1, 50, 40), (3, 50, 1)]:
        inputs = {"X": rng.standard_normal((3, 50, 40), np.float32), varying: rng.standard_normal(shape, np.float32)}
        assert reference.error(run_directly("LayerNorm", inputs)["Y"], reference.norm("LayerNorm", inputs)["Y"]) <= 2e-6


@pytest.mark.parametrize("form", ["residual", "residual and its bias"])
@pytest.mark.parametrize("outputs", [("Y",), ("Y", "Sum")])
def test_sums_larger_than_the_cache(isa, form, outputs):
    op, names, attributes = FORMS[form]
    inputs = _inputs(op, names, 4200, 1027, np.float32)
    got = run_directly(op, inputs, outputs, threads=2, **attributes)
    for rows in (slice(0, 70), slice(2090, 2130), slice(-70, None)):
        few = {name: value[:, rows] if value.ndim == 3 else value for name, value in inputs.items()}
        for name, want in run_directly(op, few, outputs, **attributes).items():
            assert got[name][:, rows].tobytes() == want.tobytes(), (name, rows)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("size", [49, 255, 1024, 1961])
@np.errstate(all="ignore")
def test_groups_of_several_channels(isa, size, dtype):
    rng = np.random.default_rng(size)
    scale, bias = rng.standard_normal((2, 60), np.float32).astype(dtype)
    x = rng.standard_normal((4, 60, size), np.float32).astype(dtype)
    x[1, 6:9] += 200
    inputs, attributes = {"X": x, "scale": scale, "bias": bias}, {"num_groups": 20, "activation": "relu"}
    got = run_directly("GroupNorm", inputs, **attributes)["Y"]
    assert reference.error(got, reference.norm("GroupNorm", inputs, **attributes)["Y"]) <= 2e-6
    x[2, 31, -1] = got[2, 30:33] = np.nan
    run_directly("GroupNorm", inputs, threads=3, out=x, **attributes)
    np.testing.assert_array_equal(x.astype(np.float32), got.astype(np.float32))


@pytest.mark.parametrize("form", ["layer", "no bias", "rms", "rms with bias"])
@pytest.mark.parametrize("odd", [0.1, 1e4, 1e25, 3e38, np.inf, np.nan])
def test_a_few_rows_get_the_bits_of_many(isa, form, odd):
    op, names, attributes = FORMS[form]
    for width in (2, 15, 576, 4096):
        inputs = _inputs(op, names, 40, width, np.float32)
        inputs["X"][0, 1, 1:] = odd
        want = run_directly(op, inputs, **attributes)["Y"]
        for rows in (1, 2, 3, 4):
            x = inputs["X"][:, :rows].copy()
            run_directly(op, {**inputs, "X": x}, out=x, **attributes)
            np.testing.assert_array_equal(x, want[:, :rows])


@pytest.mark.parametrize("dtype", TYPES[1:], ids=str)
@pytest.mark.parametrize("form", ["layer", "rms", "instance"])
@pytest.mark.parametrize("rows", [1, 50])
def test_constant_weights_give_the_bits_of_fed_ones(isa, rows, form, dtype):
    op, names, attributes = FORMS[form]
    inputs = _inputs(op, names, rows, 333, dtype)
    node = helper.make_node(op, ["X", *names], ["Y"], domain=DOMAIN, **attributes)
    constants = [numpy_helper.from_array(inputs[name], name) for name in names]
    session = load(make_model([node], {"X": (dtype, inputs["X"].shape)}, ["Y"], initializers=constants))
    assert run(session, {"X": inputs["X"]})[0].tobytes() == run_directly(op, inputs, **attributes)["Y"].tobytes()
