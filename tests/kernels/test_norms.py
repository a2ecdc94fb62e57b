"""Every norm against float64, over random shapes, types, layouts and fused forms."""

import itertools

import numpy as np
import pytest

import reference
from ortnorm._ops import ACTIVATIONS
from reference import BFLOAT16, FLOATS
from support.calls import NORMS, random_call
from support.cuda_cases import WIDENING, all_outputs
from support.nodes import run_directly, run_op


def check(op, inputs, results, attributes, note=""):
    want = reference.norm(op, inputs, **attributes)
    for name, got in results.items():
        exact = inputs["X"].dtype == got.dtype == np.float64
        assert reference.error(got, want[name]) <= (1e-12 if exact else 2e-6), f"{name} {note}"


@pytest.mark.parametrize("op", NORMS)
@pytest.mark.parametrize(("limit", "calls"), [(600, 150), (30_000, 30), (700_000, 3)])
def test_random_calls(isa, op, limit, calls):
    for seed in range(calls):
        inputs, outputs, attributes = random_call(op, np.random.default_rng([seed, limit, len(op)]), limit)
        results = run_directly(op, inputs, outputs, **attributes)
        check(op, inputs, results, attributes, f"seed {seed}")
        for name, got in run_directly(op, inputs, outputs, threads=3, **attributes).items():
            assert got.tobytes() == results[name].tobytes(), f"{name} depends on the thread count, seed {seed}"
        if inputs["X"].shape == results["Y"].shape and inputs["X"].dtype == results["Y"].dtype:
            x = inputs["X"].copy()
            run_directly(op, {**inputs, "X": x}, outputs, out=x, **attributes)
            assert x.tobytes() == results["Y"].tobytes(), f"in place, seed {seed}"


@pytest.mark.parametrize("op", NORMS)
def test_random_calls_in_a_session(op):
    for seed in range(30):
        inputs, outputs, attributes = random_call(op, np.random.default_rng(seed), 100_000 if seed < 4 else 2000)
        results = run_op(op, inputs, outputs, threads=2, **attributes)
        check(op, inputs, results, attributes, f"seed {seed}")
        for name, got in run_directly(op, inputs, outputs, **attributes).items():
            assert got.tobytes() == results[name].tobytes()


@pytest.mark.parametrize("training_mode", [0, 1])
def test_batch_norm_takes_all_64_type_combinations(training_mode):
    rng = np.random.default_rng(0)
    outputs = ("Y", "running_mean", "running_var") if training_mode else ("Y",)
    for data, weights, statistics in itertools.product(FLOATS, repeat=3):
        inputs = {"X": rng.standard_normal((3, 5, 19)).astype(data)}
        inputs.update({name: rng.standard_normal(5).astype(weights) for name in ("scale", "bias")})
        inputs.update({name: rng.uniform(0.5, 2, 5).astype(statistics) for name in ("mean", "var")})
        attributes = {"training_mode": training_mode, "epsilon": 2**-10, "momentum": 0.75}
        results = run_op("BatchNorm", inputs, outputs, **attributes)
        assert [result.dtype for result in results.values()] == [data, statistics, statistics][: len(outputs)]
        check("BatchNorm", inputs, results, attributes)


@pytest.mark.parametrize(("data", "scale"), list(itertools.product(FLOATS, repeat=2)), ids=str)
def test_rms_norm_gives_the_type_of_its_scale(data, scale):
    inputs = {"X": np.linspace(-3, 5, 120).reshape(3, 40).astype(data), "scale": np.linspace(1, 2, 40).astype(scale)}
    results = run_op("RMSNorm", inputs, epsilon=0.5)
    assert results["Y"].dtype == scale
    check("RMSNorm", inputs, results, {"epsilon": 0.5})


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize(
    ("op", "shape", "attributes"),
    [
        ("GroupNorm", (1, 6, 1_400_003), {"num_groups": 2, "activation": "silu"}),
        ("GroupNorm", (1, 16_500, 513), {"num_groups": 27, "channels_last": 1}),
        ("LayerNorm", (8200, 1027), {}),
    ],
)
def test_outputs_that_bypass_the_cache(isa, op, shape, attributes, dtype):
    inputs = {"X": np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype)}
    in_place = inputs["X"].copy()
    run_directly(op, {"X": in_place}, out=in_place, threads=2, **attributes)  # In place never bypasses it.
    room = np.empty(in_place.nbytes + 4096, np.uint8)
    for distance in (64, 2048):  # The order of the stores depends on where Y lies in a page, next to X.
        start = (inputs["X"].ctypes.data + distance - room.ctypes.data) % 4096
        out = room[start : start + in_place.nbytes].view(dtype).reshape(shape)
        room.fill(0)
        run_directly(op, inputs, out=out, threads=2, **attributes)
        assert out.tobytes() == in_place.tobytes(), distance


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_silu_gives_the_same_bits_on_runs_of_any_length(isa, dtype):
    x = (4 * np.random.default_rng(0).standard_normal((1, 1, 1200), np.float32)).astype(dtype)
    one, zero = np.ones(1, dtype), np.zeros(1, dtype)
    inputs = {"scale": one, "bias": zero, "mean": zero, "var": one}
    want = run_directly("BatchNorm", {"X": x, **inputs}, activation="silu")["Y"]
    for length in itertools.chain(*(range(least - 2, least + 84) for least in (256, 512, 1024))):
        y = x[..., :length].copy()
        run_directly("BatchNorm", {"X": y, **inputs}, out=y, activation="silu")
        assert y.tobytes() == want[..., :length].tobytes(), length


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_narrow_slabs_in_place(isa, dtype):
    rng = np.random.default_rng(0)
    scale, bias = rng.standard_normal((2, 37, 1), np.float32).astype(dtype)
    for width in range(2, 135):
        inputs = {"X": rng.standard_normal((2, 37, width), np.float32).astype(dtype), "scale": scale, "bias": bias}
        attributes = {"axis": 1, "single_axis": 1}
        results = run_directly("LayerNorm", inputs, **attributes)
        check("LayerNorm", inputs, results, attributes, width)
        run_directly("LayerNorm", inputs, out=inputs["X"], **attributes)
        assert inputs["X"].tobytes() == results["Y"].tobytes(), width


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_element_by_element(isa, activation, dtype):
    huge = np.logspace(2, 37, 200)
    x = np.concatenate([np.linspace(-100, 100, 40_001), huge, -huge, [np.inf, np.nan]]).astype(dtype)
    one, zero = np.ones(1, dtype), np.zeros(1, dtype)
    inputs = {"X": x, "scale": one, "bias": zero, "mean": zero, "var": one}
    got = run_directly("BatchNorm", inputs, epsilon=0.0, activation=activation)["Y"]
    want = reference.activate(x[:-2].astype(np.float64), activation)
    assert np.max(np.abs(got[:-2] - want) / np.maximum(1, np.abs(want))) < (3e-7 if dtype == np.float32 else 1e-15)
    assert got[-2] == {"relu6": 6, "sigmoid": 1, "hard_sigmoid": 1}.get(activation, np.inf)
    assert np.isnan(got[-1])


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16], ids=str)
@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_every_16_bit_value_and_tie_converts_exactly(isa, dtype, wide):
    def convert(x, to):
        """Beside this epsilon the mean square vanishes, which leaves a conversion to the scale's type."""
        inputs = {"X": x[:, None], "scale": np.ones(1, to), "mod_scale": np.full(1, 2.0**60)}
        return run_directly("RMSNorm", inputs, epsilon=2.0**120)["Y"][:, 0]

    with np.errstate(all="ignore"):
        values = np.arange(1 << 16, dtype=np.uint16).view(dtype)
        sums = run_directly("LayerNorm", {"X": values, "skip": np.full(1, -0.0, dtype)}, ("Y", "Sum"))["Sum"]
        np.testing.assert_array_equal(sums.astype(np.float32), values.astype(np.float32))
        exact = np.unique(values.astype(np.float64))
    exact = exact[(np.abs(exact) < 2.0**30) & (np.abs(exact) > 2.0**-25)]
    middle = ((exact[1:] + exact[:-1]) / 2).astype(wide)
    np.testing.assert_array_equal(convert(exact.astype(dtype), wide), exact)
    np.testing.assert_array_equal(convert(middle, dtype), middle.astype(dtype))
    np.testing.assert_array_equal(convert(np.nextafter(middle, np.inf), dtype)[middle != 0], exact[1:][middle != 0])


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (2, 4, 0)])
@pytest.mark.parametrize("op", [op for op in NORMS if not op.startswith("Concat")])
def test_empty_tensors_give_empty_results(op, shape):
    inputs = {"X": np.zeros(shape, np.float32)}
    attributes = {"num_groups": 2} if op == "GroupNorm" else {}
    outputs = ["Y", "Mean"] if op == "LayerNorm" else ["Y"]
    if op == "BatchNorm":
        inputs.update(dict.fromkeys(("scale", "bias", "mean", "var"), np.ones(shape[1], np.float32)))
        attributes, outputs = {"training_mode": 1}, ["Y", "running_mean", "running_var"]
    check(op, inputs, run_op(op, inputs, outputs, **attributes), attributes)


@pytest.mark.parametrize("case", WIDENING)
@pytest.mark.parametrize("run", [run_directly, run_op])
def test_a_parameter_widens_y_alone(case, run):
    op, inputs, attributes = WIDENING[case]
    for outputs in (["Y"], all_outputs(op, inputs, attributes)):
        check(op, inputs, run(op, inputs, outputs, **attributes), attributes)


def test_widening_does_not_make_up_groups():
    with pytest.raises(ValueError, match="1 channels, which is not divisible"):
        run_directly("GroupNorm", {"X": np.ones((1, 1, 8)), "mod_scale": np.ones((4, 1))}, num_groups=2)
