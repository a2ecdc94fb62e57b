"""The matrix products against float64, on every instruction set."""

import numpy as np
import pytest

import reference
from ortnorm._ops import ACTIVATIONS
from support.matmul import BOUND, FIRSTS, MATMULS, TYPES, channels_first, oracle, plain_call, random_call
from support.nodes import load, run, run_directly
from support.products import PARAMETERS, node_model

NORMED = MATMULS[1:]


def check(op, inputs, outputs=("Y",), counts=(2, 5), **attributes):
    want, results = oracle(op, inputs, **attributes), run_directly(op, inputs, outputs, **attributes)
    for name, got in results.items():
        assert got.dtype == inputs["X"].dtype
        assert reference.error(got, want[name]) <= BOUND, name
    for threads in counts:
        for name, got in run_directly(op, inputs, outputs, threads, **attributes).items():
            assert got.tobytes() == results[name].tobytes(), f"{name} differs on {threads} threads"
    return results


@pytest.mark.parametrize("op", MATMULS)
@pytest.mark.parametrize("seed", range(80))
def test_random_calls(isa, op, seed):
    inputs, outputs, attributes = random_call(op, seed, TYPES[seed % 4 == 0])
    check(op, inputs, outputs, **attributes)


@pytest.mark.parametrize("op", MATMULS)
@pytest.mark.parametrize("first", FIRSTS)
@pytest.mark.parametrize("seed", range(24))
def test_random_calls_with_channels_first(isa, op, first, seed):
    inputs, outputs, attributes = random_call(op, 100 * FIRSTS.index(first) + seed, TYPES[seed % 4 == 0], first=first)
    check(op, inputs, outputs, **attributes)


BOTH_FIRST = {"x_channels_first": 1, "y_channels_first": 1}


def planar_call(rows, depth, *widths, dtype=np.float32):
    """A plain call and a residual, for `BOTH_FIRST`."""
    inputs = plain_call(rows, depth, *widths, dtype=dtype)
    residual = np.random.default_rng(1).standard_normal((*rows, widths[0])).astype(dtype)
    return inputs | {"X": channels_first(inputs["X"]), "residual": channels_first(residual)}


@pytest.mark.parametrize("op", MATMULS[:2])
@pytest.mark.parametrize("dtype", TYPES)
def test_every_size_of_a_plane(isa, op, dtype):
    for plane in [*range(35), 49, 64, 196, 257]:
        for batch in (1, 2, 3):
            check(op, planar_call((batch, plane), 19, 37, 5, dtype=dtype), ["Y", "Y2"], counts=(3,), **BOTH_FIRST)


@pytest.mark.parametrize("op", MATMULS)
@pytest.mark.parametrize("sizes", [((0, 3), 5, 4), ((3, 7, 7), 1699, 53), ((2, 37), 1024, 1), ((3, 211), 1, 203)])
def test_channels_first_at_the_ends_of_the_sizes(isa, op, sizes):
    check(op, planar_call(*sizes), **BOTH_FIRST)


@pytest.mark.parametrize("op", MATMULS)
@pytest.mark.parametrize("rows", [(1, 5), (3, 1)])
def test_a_residual_may_widen_a_product_with_channels_first(isa, op, rows):
    residual = np.random.default_rng(1).standard_normal((3, 21, 5), np.float32)
    check(op, planar_call(rows, 9, 21, 4) | {"residual": residual}, ["Y", "Y2"], **BOTH_FIRST)


@pytest.mark.parametrize("op", NORMED)
@pytest.mark.parametrize(("factor", "offset"), [(1, 1e4), (5e37, 0), (1e-30, 0), (1, np.nan)])
def test_places_that_break_naive_norms(isa, op, factor, offset):
    inputs = planar_call((2, 11), 384, 19)
    inputs["X"][..., ::2] = inputs["X"][..., ::2] * factor + offset
    check(op, inputs, counts=(), **BOTH_FIRST)


@pytest.mark.parametrize("transposed", [0, 1])
def test_every_count_of_rows_and_of_columns(isa, transposed):
    for rows, width in [*((n, 37) for n in range(1, 41)), *((m, n) for m in (1, 7) for n in range(1, 70))]:
        check("MatMul", plain_call((rows,), 19, width, transposed=transposed), counts=(), transposed=transposed)


# Each is large along an axis that the kernel cuts into pieces, and no size is a multiple of a tile.
LARGE = {
    "many rows": ((3, 211), 67, 45),
    "deep": ((29,), 1699, 53),
    "wide": ((13,), 131, 1031),
    "one row": ((1,), 1537, 389),
    "three products": ((2, 101), 385, 197, 65, 67),
    "one column": ((301,), 771, 1),
    "a depth of one": ((301,), 1, 203),
}


@pytest.mark.parametrize("op", MATMULS[:2])
@pytest.mark.parametrize("case", LARGE)
@pytest.mark.parametrize("transposed", [0, 1])
def test_large_calls(isa, op, case, transposed):
    inputs = plain_call(*LARGE[case], transposed=transposed)
    outputs = [name.replace("W", "Y") for name in inputs if name.startswith("W")]
    check(op, inputs, outputs + ["Normalized"] * (op != "MatMul"), transposed=transposed)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("gate", ["none", "sibling", "first_half", "second_half"])
def test_every_activation_with_every_gate(isa, activation, gate):
    inputs = plain_call((9,), 300, *[46] * (1 + (gate == "sibling")))
    inputs["X"] *= 3
    check("MatMul", inputs, counts=(), activation=activation, alpha=0.25, gate=gate)


@pytest.mark.parametrize("op", MATMULS)
@pytest.mark.parametrize("seed", range(18))
def test_a_session_with_constant_weights_gives_the_bits_of_fed_ones(isa, op, seed):
    first = FIRSTS[seed % 3] if seed >= 12 else ""
    inputs, outputs, attributes = random_call(op, 100 + seed, TYPES[seed % 4 == 0], first=first)
    want = check(op, inputs, outputs, counts=(), **attributes)
    for constants in (PARAMETERS, ("W", "B2"), ()):
        model, feeds = node_model(op, inputs, outputs, attributes, constants=constants)
        session = load(model, threads=2)
        for _ in range(2):
            assert [got.tobytes() for got in run(session, feeds)] == [want[name].tobytes() for name in outputs]


def test_one_session_takes_any_rows_and_new_weights(isa):
    inputs = plain_call((1,), 300, 70, 33)
    session = load(node_model("RMSNormMatMul", inputs, ["Y", "Y2"], {}, constants=["W"], sizes="dynamic")[0])
    rng = np.random.default_rng(1)
    for rows in (1, 200, 0, 3, 17):
        inputs |= {"X": rng.standard_normal((rows, 300), np.float32), "W2": rng.permutation(inputs["W2"])}
        want = oracle("RMSNormMatMul", inputs)
        results = run(session, {name: value for name, value in inputs.items() if name != "W"})
        assert max(map(reference.error, results, (want["Y"], want["Y2"]))) <= BOUND


@pytest.mark.parametrize("op", MATMULS)
def test_a_residual_may_widen_the_product(isa, op):
    residual = np.random.default_rng(1).standard_normal((3, 5, 21), np.float32)
    check(op, plain_call((1, 5), 9, 21, 4) | {"residual": residual}, ["Y", "Y2"])
    check(op, plain_call((3, 5), 9, 1) | {"residual": residual})


@pytest.mark.parametrize("op", MATMULS)
@pytest.mark.parametrize("rows", [(0,), (2, 0), (0, 3)])
def test_no_rows(isa, op, rows):
    outputs = ["Y", "Y2", *["Sum", "Normalized"] * (op != "MatMul")]
    check(op, plain_call(rows, 5, 4, 3), outputs, activation="sigmoid")


@pytest.mark.parametrize("op", MATMULS)
def test_an_empty_residual_leaves_the_other_outputs(isa, op):
    outputs = ["Y", "Y2", *["Sum", "Normalized"] * (op != "MatMul")]
    check(op, plain_call((1,), 5, 4, 3) | {"residual": np.ones((0, 4), np.float32)}, outputs)


@pytest.mark.parametrize("op", MATMULS)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_reaches_only_its_own_row(isa, op, value):
    inputs = plain_call((23,), 301, 37)
    clean = run_directly(op, inputs)["Y"]
    spoiled = [0, 7, 22]
    inputs["X"][spoiled, [300, 0, 150]] = value
    got = run_directly(op, inputs)["Y"]
    np.testing.assert_array_equal(np.delete(got, spoiled, 0), np.delete(clean, spoiled, 0))
    np.testing.assert_array_equal(got[spoiled], oracle(op, inputs)["Y"][spoiled])


@pytest.mark.parametrize("transposed", [0, 1])
def test_a_weight_that_is_not_finite_reaches_only_its_own_column(isa, transposed):
    inputs = plain_call((9,), 37, 37, transposed=transposed)
    inputs["W"][[0, 36], [0, 36]] = np.nan
    check("MatMul", inputs, transposed=transposed)


@pytest.mark.parametrize("op", NORMED)
@pytest.mark.parametrize("depth", [7, 384, 1699])
@pytest.mark.parametrize(("factor", "offset"), [(1, 1e4), (0, 1e4), (5e37, 0), (1e36, -3e38), (1e-30, 0)])
def test_rows_that_break_naive_norms(isa, op, depth, factor, offset):
    inputs = plain_call((11,), depth, 19)
    inputs["X"][::2] = inputs["X"][::2] * factor + offset
    check(op, inputs, ["Y", "Normalized"], counts=())


@pytest.mark.parametrize("op", NORMED)
@pytest.mark.parametrize("dtype", TYPES)
def test_sum_has_the_bits_of_the_norm_op_s(isa, op, dtype):
    inputs, rng = plain_call((9,), 77, 5, dtype=dtype), np.random.default_rng(1)
    inputs |= {"skip": rng.normal(0, 9, (9, 77)).astype(dtype), "skip_bias": rng.normal(0, 0.1, 77).astype(dtype)}
    want = run_directly(op.removesuffix("MatMul"), inputs, ["Y", "Sum"])["Sum"]
    np.testing.assert_array_equal(run_directly(op, inputs, ["Y", "Sum"])["Sum"], want)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("changed", "options", "message"),
    [
        ({"X": ones(3, 5, dtype=np.float64)}, {}, "X has type float64"),
        ({"W": ones(5, 4, dtype=np.int32)}, {}, "W has type int32"),
        ({"residual": ones(3, 4, dtype=np.float16)}, {}, "residual has type float16"),
        ({"skip": ones(3, 5, dtype=np.float16)}, {}, "skip has type float16"),
        ({"X": ones()}, {}, "X"),
        ({"W": ones(6, 4)}, {}, "W"),
        ({"W": ones(1, 5, 4)}, {}, "W"),
        ({"W": ones(5, 0)}, {}, "W .* size 1 or more"),
        ({"X": ones(3, 0), "W": ones(0, 4)}, {}, "W .* size 1 or more"),
        ({}, {"transposed": 1}, "W"),
        ({"B": ones(3)}, {}, "B"),
        ({"W2": ones(4, 4)}, {}, "W2"),
        ({"B2": ones(4)}, {}, "W2"),
        ({}, {"outputs": ["Y", "Y2"]}, "W2"),
        ({"output_scale": ones(3)}, {}, "output_scale"),
        ({"output_scale": ones(1, 1)}, {}, "output_scale"),
        ({"residual": ones(2, 4)}, {}, "residual"),
        ({"residual": ones(1, 3, 4)}, {}, "residual"),
        ({"scale": ones(4)}, {}, "scale"),
        ({"bias": ones(3, 5)}, {}, "bias"),
        ({"skip": ones(2, 5)}, {}, "skip"),
        ({}, {"gate": "sibling"}, "W2"),
        ({"W2": ones(5, 3)}, {"gate": "sibling"}, "W2"),
        ({"W2": ones(5, 4)}, {"gate": "sibling", "outputs": ["Y", "Y2"]}, "Y2"),
        ({"W": ones(5, 3)}, {"gate": "first_half"}, "even"),
        ({}, {"gate": "both"}, "gate is 'both'"),
        ({}, {"transposed": 2}, "transposed is 2"),
        ({}, {"x_channels_first": 2}, "x_channels_first is 2"),
        ({}, {"y_channels_first": -1}, "y_channels_first is -1"),
        ({}, {"x_channels_first": 1}, "rank must be 3 or more"),
        ({}, {"y_channels_first": 1}, "rank must be 3 or more"),
        ({"X": ones(2, 3, 5)}, {"x_channels_first": 1}, "axis 1 must match"),
        ({"X": ones(2, 5, 5), "skip": ones(5)}, {"x_channels_first": 1}, "no skip or skip_bias"),
        ({"X": ones(2, 5, 5), "skip_bias": ones(5)}, {"x_channels_first": 1}, "no skip or skip_bias"),
        ({"X": ones(2, 5, 3)}, {"x_channels_first": 1, "outputs": ["Y", "Sum"]}, "no Sum or Normalized"),
        ({"X": ones(2, 5, 3)}, {"x_channels_first": 1, "outputs": ["Y", "Normalized"]}, "no Sum or Normalized"),
        ({"X": ones(2, 3, 5), "residual": ones(2, 3, 4)}, {"y_channels_first": 1}, "residual"),
        ({}, {"epsilon": -1.0}, "epsilon is -1"),
    ],
)
def test_errors(changed, options, message):
    with pytest.raises((TypeError, ValueError), match=f"^LayerNormMatMul: .*{message}"):
        run_directly("LayerNormMatMul", {"X": ones(3, 5), "W": ones(5, 4)} | changed, **options)
