"""The general norms and Activation against float64."""

import numpy as np
import pytest

import reference
from ortnorm._ops import ACTIVATIONS
from support.general import GENERAL, check_general, oracle, random_general
from support.nodes import run_directly, run_op

L2 = {"statistic": "square", "average": "sum", "epsilon": 0.0}
ONES = np.ones((2, 4, 3), np.float32)


@pytest.mark.parametrize("op", GENERAL)
@pytest.mark.parametrize(("limit", "calls"), [(600, 300), (30_000, 40), (700_000, 4)])
def test_random_calls(isa, op, limit, calls):
    for seed in range(calls):
        inputs, outputs, attributes = random_general(op, np.random.default_rng([seed, limit, len(op)]), limit)
        results = run_directly(op, inputs, outputs, **attributes)
        check_general(op, inputs, results, attributes, f"seed {seed}")
        for name, got in run_directly(op, inputs, outputs, threads=3, **attributes).items():
            assert got.tobytes() == results[name].tobytes(), f"{name} depends on the thread count, seed {seed}"


@pytest.mark.parametrize("op", GENERAL)
def test_random_calls_in_a_session(op):
    for seed in range(40):
        inputs, outputs, attributes = random_general(op, np.random.default_rng(seed), 2000)
        check_general(op, inputs, run_op(op, inputs, outputs, threads=2, **attributes), attributes, f"seed {seed}")


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("channels_last", [0, 1])
def test_the_activation_and_bias_before_a_response_norm(isa, activation, channels_last):
    rng = np.random.default_rng(0)
    inputs = {name: rng.standard_normal(40, np.float32) for name in ("scale", "bias", "skip")}
    inputs["X"] = rng.standard_normal((2, 40, 33, 40), np.float32)
    attributes = {"input_activation": activation, "input_alpha": 0.25, "channels_last": channels_last}
    check_general("GlobalResponseNorm", inputs, run_directly("GlobalResponseNorm", inputs, **attributes), attributes)


WALKS = [{}, {"axis": 1, "axis_count": 1}, {"sets": "instance", "channels_last": 1}, {"sets": "batch"}]


@pytest.mark.parametrize("walk", WALKS, ids=str)
@pytest.mark.parametrize(("dtype", "size"), [("f4", 1e38), ("f4", 1e-42), ("f8", 1e300), ("f8", 1e-320), ("f2", 1e4)])
def test_an_l2_norm_at_the_ends_of_the_range(isa, walk, dtype, size):
    plain = np.random.default_rng(0).choice([-3.0, -2.0, 1.0, 2.0], (3, 19, 21))
    power = 2.0 ** np.floor(np.log2(size))
    residual = {"residual": np.ones(21, dtype)}
    got = run_directly("GeneralNorm", {"X": (plain * power).astype(dtype), **residual}, **L2, **walk)["Y"]
    want = oracle("GeneralNorm", {"X": plain, **residual}, **L2, **walk)["Y"]
    assert reference.error(got, want) <= (1e-12 if dtype == "f8" else 2e-6)


@pytest.mark.parametrize("walk", WALKS, ids=str)
@pytest.mark.parametrize("dtype", reference.FLOATS, ids=str)
def test_a_zero_vector(isa, walk, dtype):
    inputs = {"X": np.zeros((3, 19, 21), dtype)}
    for guard in ({"keep_zero": 1}, {"floor": 1e-12}, {"outer_epsilon": 1e-9}):
        assert not run_directly("GeneralNorm", inputs, **L2, **walk, **guard)["Y"].astype("f8").any()
    assert np.isnan(run_directly("GeneralNorm", inputs, **L2, **walk)["Y"].astype("f8")).all()


@pytest.mark.parametrize("average", ["mean", "unbiased"])
def test_a_large_mean_costs_no_digits(isa, average):
    inputs = {"X": np.random.default_rng(0).standard_normal((2, 6, 500), np.float32) + 10_000}
    attributes = {"sets": "group", "num_groups": 2, "epsilon": 0.0, "outer_epsilon": 2**-20, "average": average}
    check_general("GeneralNorm", inputs, run_directly("GeneralNorm", inputs, **attributes), attributes)


def test_snake_at_any_size(isa):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal(20_000) * 10.0 ** rng.integers(-3, 8, 20_000)).astype(np.float32)
    x[:3] = np.inf, np.nan, 0
    amplitude = np.float32(2**30)  # So that the sine's own error shows.
    got = run_directly("Activation", {"X": x, "frequency": np.ones(1, "f4"), "amplitude": np.array(amplitude)})["Y"]
    with np.errstate(invalid="ignore"):
        assert reference.error(got, x + amplitude * np.sin(x.astype("f8")) ** 2) <= 5e-7


def test_a_nan_in_either_half_of_a_gate_stays(isa):
    x = np.float32([[np.nan, 1, 1, 1, np.nan, np.inf]])
    np.testing.assert_array_equal(run_directly("Activation", {"X": x}, gate="sigmoid")["Y"], [[np.nan, np.nan, 1]])


@pytest.mark.parametrize("op", ["GeneralNorm", "GlobalResponseNorm", "Activation"])
@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (2, 4, 0)])
def test_empty_tensors(op, shape):
    gate = {} if op == "GlobalResponseNorm" else {"gate": "sigmoid"}
    want = shape if not gate else (shape[0], shape[1] // 2, shape[2])
    assert run_directly(op, {"X": np.zeros(shape, np.float32)}, **gate)["Y"].shape == want


QUANTIZED = {"X": ONES.astype("u1"), "x_scale": np.ones((), "f4"), "x_zero_point": np.zeros((), "u1")}
QUANTIZED |= {"y_scale": np.ones((), "f4"), "y_zero_point": np.zeros((), "i1")}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("GeneralNorm", {}, {"sets": "row"}, "sets is 'row', but it must be layer, group, instance or batch"),
        ("GeneralNorm", {}, {"floor": -1.0}, "floor is -1, but it must not be negative"),
        ("GeneralNorm", {}, {"axis": 1, "axis_count": 3}, "axis_count is 3, but X .* has only 2 axes"),
        ("GeneralNorm", {"mean": ONES[0, :, 0]}, {"sets": "batch"}, "one of mean and var"),
        ("GeneralNorm", {"mean": ONES[0, :, 0], "var": ONES[0, :, 0]}, {}, "needs sets to be batch"),
        ("GeneralNorm", {"X": ONES[:1], "input_slope": ONES}, {}, r"input_slope has shape \[2,4,3\], but it must"),
        ("GeneralNorm", {"residual": ONES[..., :2]}, {}, r"residual has shape \[2,4,2\], but it must broadcast"),
        ("Activation", {}, {"gate": "sigmoid", "gate_axis": 2}, "gate_axis is 2, but it must be an axis of even size"),
        ("Activation", {}, {"gate": "sigmoid", "gate_axis": 2**40}, "but it must be an axis of even size"),
        ("Activation", {}, {"gate": "leaky_relu"}, "gate is 'leaky_relu', but it must be"),
        ("Activation", {"slope": ONES}, {"gate": "silu"}, "at most one is allowed"),
        ("Activation", {"frequency": ONES}, {}, "amplitude is missing"),
        ("Activation", {"slope": ONES.astype("i4")}, {}, "slope has type int32"),
        ("QuantizedNorm", {**QUANTIZED, "X": ONES.astype("i1")}, {}, "X has type int8, but it must have the type of"),
        ("QuantizedNorm", {**QUANTIZED, "y_scale": ONES}, {}, "each must have one element"),
        ("QuantizedNorm", {**QUANTIZED, "x_scale": np.ones(())}, {}, "x_scale has type float64"),
        ("QuantizedNorm", {**QUANTIZED, "X": QUANTIZED["X"][:1], "scale": ONES}, {}, "the parameters widen X"),
    ],
)
def test_refusals(op, inputs, attributes, message):
    with pytest.raises((ValueError, TypeError), match=f"^{op}: .*{message}"):
        run_directly(op, {"X": ONES, **inputs}, **attributes)


def test_sum_is_refused_beside_an_input_activation():
    with pytest.raises(ValueError, match="Sum is wanted"):
        run_directly("GeneralNorm", {"X": ONES}, ("Y", "Sum"), input_activation="relu")


def test_a_gate_whose_half_is_widened_again(isa):
    rng = np.random.default_rng(0)
    inputs = {name: rng.standard_normal((3, 2, 40), np.float32) for name in ("X", "residual")}
    check_general("GeneralNorm", inputs, run_directly("GeneralNorm", inputs, gate="sigmoid"), {"gate": "sigmoid"})
