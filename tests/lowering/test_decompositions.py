"""Each decomposition against float64, in stock onnxruntime with its own fusions switched on."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from ortnorm.lowering import attach_functions, to_onnx
from support.lowering import BF16, FLOATS, Case, assert_close, random_norm, run

OPSETS = [7, 8, 9, 10, 11, 12, 13, 14, 15, 17, 18, 21, 23, 25]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]


def lowered(case, how=attach_functions, opset=18, sizes="dynamic"):
    model = case.model(opset, sizes)
    how(model)
    if sizes != "unranked":  # the checker wants every graph input to have a rank
        onnx.checker.check_model(ir.to_proto(model), full_check=True)
    return model


def floats_of(opset):
    return [dtype for dtype in FLOATS if dtype != BF16 or opset >= 13]


@pytest.mark.parametrize("sizes", ["static", "dynamic", "unranked"])
@pytest.mark.parametrize("opset", OPSETS)
def test_random_norms(opset, sizes):
    for seed in range(7):
        case = random_norm(7 * (3 * opset + len(sizes)) + seed, floats_of(opset))
        case.check(run(lowered(case, [attach_functions, to_onnx][(seed + opset) % 2], opset, sizes), case.inputs))


@pytest.mark.parametrize("sizes", ["static", "dynamic", "unranked"])
@pytest.mark.parametrize("opset", [8, 13, 18])
def test_empty_tensors(opset, sizes):
    for seed in range(14):
        case = random_norm(14 * opset + seed, floats_of(opset), empty=True)
        case.check(run(lowered(case, opset=opset, sizes=sizes), case.inputs))


@pytest.mark.parametrize("opset", [7, 18])
def test_statistics_of_an_empty_batch_keep_their_shape(opset):
    ones = np.ones(3, np.float32)
    inputs = {"X": np.zeros((0, 3, 2), np.float32), **dict.fromkeys(("scale", "bias", "mean", "var"), ones)}
    case = Case("BatchNorm", inputs, {"training_mode": 1}, ("Y", "running_mean", "running_var"))
    assert [array.shape for array in run(lowered(case, opset=opset), inputs)] == [(0, 3, 2), (3,), (3,)]


@pytest.mark.parametrize("opset", range(7, onnx.defs.onnx_opset_version() + 1))
def test_bodies_pass_the_checker_in_every_opset(opset):
    for seed in range(7):
        (function,) = lowered(random_norm(7 * opset + seed, floats_of(opset)), opset=opset).functions.values()
        assert function.opset_imports == {"": opset}


@pytest.mark.parametrize("data", ["offset", "flat", "first_outlier", "last_outlier"])
@pytest.mark.parametrize(
    ("op", "shape", "attributes"),
    [
        ("GroupNorm", (1, 8, 64, 64), {"num_groups": 2}),
        ("GroupNorm", (1, 256, 256, 8), {"num_groups": 2, "channels_last": 1}),
        ("InstanceNorm", (2, 3, 5000), {}),
        ("LayerNorm", (4, 7), {}),
        ("LayerNorm", (2, 96, 5, 5), {"axis": 1, "single_axis": 1}),
    ],
)
def test_hard_data(op, shape, attributes, data):
    x = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    if data == "offset":
        x += 10_000
    elif data == "flat":
        x[...] = 1234.567
    else:
        x.flat[0 if data == "first_outlier" else -1] = 1e6
    case = Case(op, {"X": x}, attributes)
    case.check(run(lowered(case), case.inputs), tolerance=1e-5)


def test_a_large_volume_of_mostly_background():
    x = np.full((1, 2, 64, 64, 64), -0.7, np.float32)
    x[..., 24:40, 24:40, 24:40] = np.random.default_rng(0).uniform(0, 9, (16, 16, 16))
    case = Case("InstanceNorm", {"X": x})
    case.check(run(lowered(case), case.inputs))


@pytest.mark.parametrize("op", ["LayerNorm", "RMSNorm", "InstanceNorm"])
def test_float16_squares_do_not_overflow(op):
    case = Case(op, {"X": np.random.default_rng(0).uniform(-6e4, 6e4, (2, 3, 64)).astype(np.float16)})
    case.check(run(lowered(case), case.inputs))


def test_a_nan_stays_in_its_group():
    x = np.random.default_rng(0).standard_normal((2, 4, 3)).astype(np.float32)
    x[0, 0, 0] = np.nan
    case = Case("GroupNorm", {"X": x}, {"num_groups": 2})
    (y,) = run(lowered(case), case.inputs)
    assert np.isnan(y).sum() == np.isnan(y[0, :2]).sum() == 6


@pytest.mark.parametrize(
    "activation", ["gelu", "gelu_tanh", "silu", "leaky_relu", "mish", "relu6", "sigmoid", "hard_sigmoid", "hard_swish"]
)
@pytest.mark.parametrize(("opset", "dtype", "tolerance"), [(7, "f", 5e-7), (18, "f", 5e-7), (18, "d", 1e-14)])
def test_activations_over_their_range(activation, opset, dtype, tolerance):
    x = np.concatenate([np.linspace(-12, 12, 4001), [-1e4, 1e4]]).astype(dtype)
    one, zero = np.ones(1, dtype), np.zeros(1, dtype)
    inputs = {"X": x, "scale": one, "bias": zero, "mean": zero, "var": one}
    case = Case("BatchNorm", inputs, {"epsilon": 0.0, "activation": activation})
    (got,) = run(lowered(case, opset=opset), inputs)
    # Each is x times a gate in [0, 1], so the gate's error shows in proportion to x.
    assert np.max(np.abs(got - case.expected()["Y"][0]) / np.maximum(1, np.abs(x))) < tolerance


@pytest.mark.parametrize(("base", "exponent"), list(itertools.product([*FLOATS, "i4", "i8"], [*FLOATS, *INTEGERS])))
def test_pow_of_every_pair_of_types(base, exponent):
    inputs = {"X": np.array([[-3], [-1], [0], [2]]).astype(base), "Y": np.array([0, 1, 2, 5]).astype(exponent)}
    case = Case("Pow", inputs, outputs=("Z",))
    case.check(run(lowered(case, opset=13 if BF16 in (base, exponent) else 7), inputs))


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_integer_pow_is_exact_and_wraps(dtype):
    exponents = np.array([-(2**63), -3, -2, 0, 19, 39, 100, 2**62 + 1])
    case = Case("Pow", {"X": np.array([[-3], [-1], [0], [1], [2], [3]], dtype), "Y": exponents}, outputs=("Z",))
    case.check(run(lowered(case), case.inputs))


def test_real_power_of_an_integer():
    inputs = {"X": np.array([3, 10, -4, 2, 0, 7, 5]), "Y": np.array([39, 0.5, 0.5, 70.5, -0.5, -1.5, np.nan])}
    (z,) = run(lowered(Case("Pow", inputs, outputs=("Z",))), inputs)
    assert z.tolist() == [3**39, 3, 0, 2**63 - 1, 2**63 - 1, 0, 0]


def test_a_huge_odd_exponent_keeps_the_sign():
    inputs = {"X": np.array([-1, -1, -0.0], np.float32), "Y": np.array([2**62 + 1, 2**62, -3])}
    (z,) = run(lowered(Case("Pow", inputs, outputs=("Z",))), inputs)
    assert_close(z, np.array([-1, 1, -np.inf]), 0)


def test_a_constant_exponent_needs_few_steps():
    case = Case("Pow", {"X": np.array([3, -3]), "Y": np.array(39)}, outputs=("Z",))
    model = case.model()
    exponent = model.graph.inputs.pop()
    exponent.const_value = ir.tensor(case.inputs["Y"])
    model.graph.register_initializer(exponent)
    to_onnx(model)
    assert len(model.graph) < 60
    case.check(run(model, {"X": case.inputs["X"]}))


@pytest.mark.parametrize("opset", [7, 10, 15])
@pytest.mark.parametrize(
    "bounds", [{}, {"start": 1}, {"end": -1}, {"start": -9, "end": 9}, {"start": 2, "end": 1}, {"end": 0}]
)
def test_shape(opset, bounds):
    case = Case("Shape", {"data": np.zeros((2, 0, 4), bool)}, bounds, ("shape",))
    for sizes in ("dynamic", "unranked"):
        case.check(run(lowered(case, opset=opset, sizes=sizes), case.inputs))
