"""Matrix products in fast precision against float64, on every instruction set."""

import gc

import numpy as np
import pytest

from ortnorm._ops import DOMAIN
from support.fast import WORST, assert_close, bits, check, error_in_other_units, model_of, results, worst_vectors
from support.matmul import FIRSTS, MATMULS, TYPES, channels_first, plain_call, random_call
from support.nodes import load, run, run_directly

REFUSED = [np.nan, np.inf, -np.inf, 1e30, -3e17]


def bare_call(rows, depth, width):
    inputs = plain_call((rows,), depth, width)
    return {"X": inputs["X"], "W": inputs["W"]}


@pytest.mark.parametrize("first", ["", *FIRSTS])
@pytest.mark.parametrize("op", MATMULS)
def test_random_calls(isa, op, first):
    for seed in range(4):
        inputs, outputs, attributes = random_call(op, seed + 4 * len(first), TYPES[seed == 0], first=first, least=46)
        check(isa, op, inputs, outputs, rounds=inputs["X"].dtype == np.float32 or None, **attributes)


@pytest.mark.parametrize("depth", [32, 33, 47, 63, 65, 255, 256, 257, 513, 767, 768, 769, 1537, 2311])
def test_depths_around_the_blocks(isa, depth):
    check(isa, "MatMul", bare_call(13, depth, 65))


@pytest.mark.parametrize("width", [32, 33, 41, 64, 97])
def test_every_small_number_of_rows(isa, width):
    inputs = bare_call(30, 301, width)
    whole = check(isa, "MatMul", inputs)["Y"]
    session = load(model_of("MatMul", inputs, precision="fast", sizes="dynamic")[0])
    for rows in range(30):
        (y,) = run(session, {"X": inputs["X"][:rows]})
        assert_close("MatMul", inputs | {"X": inputs["X"][:rows]}, {"Y": y})
        assert isa == "baseline" or bits(y) == bits(whole[:rows])


@pytest.mark.parametrize("depth", [32, 33, 64, 255, 256, 512, 1001])
def test_equal_vectors_and_single_large_elements(isa, depth):
    vectors = worst_vectors(depth).astype(np.float32)
    check(isa, "MatMul", {"X": vectors, "W": vectors}, bound=WORST, transposed=1)


@pytest.mark.parametrize("of_weights", [-49, -20, 0, 49])
def test_rows_of_every_magnitude(isa, of_weights):
    """From the least denormal up to the largest float, or to where the products would overflow."""
    vectors = worst_vectors(256)
    powers = np.arange(-149, 128 - max(of_weights, 0))
    x = np.ldexp(vectors[np.arange(len(powers)) % len(vectors)], powers[:, None])
    inputs = {"X": np.float32(x), "W": np.float32(np.ldexp(vectors, of_weights))}
    check(isa, "MatMul", inputs, bound=WORST, rounds=None if of_weights > 0 else True, transposed=1)


def test_the_largest_floats_and_denormals_beside_ordinary_values(isa):
    inputs = bare_call(12, 600, 40)
    x = inputs["X"]
    x[0, 5], x[1, -1], x[2, ::2], x[3, :300], x[4, 300:] = np.finfo(np.float32).max, -3e38, 1e-45, 1e-40, 0
    x[5, :300] *= 1e14
    x[5, 300:] *= 1e-14
    check(isa, "MatMul", inputs, bound=WORST)


@pytest.mark.parametrize("factor", [1e-42, 1e-20, 1e20, 1e36, np.inf, np.nan])
def test_weights_out_of_range_stay_in_float32(isa, factor):
    inputs = bare_call(9, 800, 70)
    inputs["W"][np.s_[:] if factor < 1 else np.s_[400:, -1] if np.isfinite(factor) else np.s_[-1, -1]] *= factor
    check(isa, "MatMul", inputs, rounds=False)


def test_dead_weights_do_not_keep_the_others_from_rounding(isa):
    inputs = bare_call(9, 800, 70)
    inputs["W"][:, 3] *= 1e-20
    inputs["W"][400:, 4] *= 1e-42
    check(isa, "MatMul", inputs)


@pytest.mark.parametrize("depth", [40, 300, 1000])
def test_the_units_of_rows_and_columns_of_the_weights_do_not_matter(isa, depth):
    assert error_in_other_units("MatMul", bare_call(50, depth, 70)) < 5e-4


@pytest.mark.parametrize("transposed", [0, 1])
def test_what_no_weight_reads_does_not_count(isa, transposed):
    inputs = bare_call(9, 100, 70)
    inputs["W"][[7, 99]] = 0
    inputs["W"] = inputs["W"].T.copy() if transposed else inputs["W"]
    want = check(isa, "MatMul", inputs, transposed=transposed)["Y"]
    inputs["X"][:, 7], inputs["X"][8, 99] = -1e9, np.inf
    y = results("MatMul", inputs, transposed=transposed)["Y"]
    assert bits(y[:8]) == bits(want[:8])
    assert np.isnan(y[8]).all()


def test_zeros_stay_zeros(isa):
    inputs = plain_call((20,), 900, 50)
    inputs["X"][[0, 7, 19]] = [[0], [-0.0], [0]]
    inputs["W"][:, [3, 49]] = 0
    inputs["X"][5, 450:] = inputs["W"][:450, 9] = 0
    y = check(isa, "MatMul", inputs)["Y"] - inputs["B"]
    assert not y[[0, 7, 19]].any()
    assert not y[:, [3, 49]].any()
    assert y[5, 9] == 0


@pytest.mark.parametrize(("gate", "depth"), [("none", 801), ("sibling", 801), ("second_half", 65)])
@pytest.mark.parametrize("first", ["", *FIRSTS])
@pytest.mark.parametrize("op", MATMULS)
def test_a_refused_row_reaches_no_other(isa, op, first, gate, depth):
    rng = np.random.default_rng(0)
    inputs = plain_call((2, 41), depth, 70 if gate == "second_half" else 35, 35, 33)
    inputs |= {"output_scale": inputs["B2"], "residual": rng.standard_normal((2, 41, 35), np.float32)}
    outputs = ["Y", "Y3"] if gate == "sibling" else ["Y", "Y2", "Y3"]
    if op != "MatMul" and "x" not in first:
        inputs["skip"] = rng.standard_normal((2, 41, depth), np.float32)
        outputs += ["Sum", "Normalized"]
    spoiled, x = np.zeros((2, 41), bool), inputs["X"].copy()
    spoiled.flat[[0, 3, *range(10, 27), 40, 41, 81]] = True
    # A gate squares what it is given, and a norm makes any finite row ordinary.
    values = [np.nan, 3e17] if op == "MatMul" else [np.nan, np.inf, 1e30]
    x[spoiled, rng.integers(depth, size=spoiled.sum())] = np.resize(values, spoiled.sum())
    attributes = {"gate": gate, "activation": "silu"} | {f"{name}_channels_first": 1 for name in first}
    if "x" in first:
        x, inputs["X"] = channels_first(x), channels_first(inputs["X"])
    if "y" in first:
        inputs["residual"] = channels_first(inputs["residual"])
    got = check(isa, op, inputs | {"X": x}, outputs, **attributes)
    for name, clean in results(op, inputs, outputs, **attributes).items():
        y, clean = (np.moveaxis(each, 1, -1) if name == "Y" and "y" in first else each for each in (got[name], clean))
        assert bits(y[~spoiled]) == bits(clean[~spoiled]), name


@pytest.mark.parametrize("rows", [1, 2, 5, 500])
def test_refused_rows_are_as_in_full_precision(isa, rows):
    inputs = bare_call(rows, 801, 130)
    spoiled = np.arange(rows) % 29 < 15
    inputs["X"][spoiled, np.arange(spoiled.sum()) * 200 % 801] = np.resize(REFUSED, spoiled.sum())
    y = check(isa, "MatMul", inputs, rounds=not spoiled.all())["Y"]
    assert bits(y[spoiled]) == bits(results("MatMul", inputs, precision="full")["Y"][spoiled])


def test_nothing_is_left_of_an_earlier_call(isa):
    inputs, earlier = bare_call(7, 67, 33), bare_call(90, 900, 200)
    want = check(isa, "MatMul", inputs)["Y"]
    for value in (np.nan, 1e14):
        results("MatMul", earlier | {"X": np.full_like(earlier["X"], value)})
        assert bits(results("MatMul", inputs)["Y"]) == bits(want)


@pytest.mark.parametrize(
    "column",
    [np.eye(64)[9], np.ones(64), np.arange(64) - 30, (np.arange(64) % 5 - 2) / 8, np.hanning(64)],
    ids=["selection", "sum", "whole numbers", "eighths", "one sign"],
)
@pytest.mark.parametrize("name", ["W", "W2"])
def test_a_hand_made_column_keeps_its_node_in_float32(isa, name, column):
    inputs = plain_call((10,), 64, 40, 40)
    inputs["X"], inputs[name][:, 39], inputs[name.replace("W", "B")][39] = np.rint(inputs["X"] * 100), column, 0
    y = check(isa, "MatMul", inputs, ["Y", "Y2"], rounds=False)[name.replace("W", "Y")]
    if not np.any(column * 8 % 1):
        np.testing.assert_array_equal(y[:, 39], inputs["X"] @ column)


def test_the_negative_column_of_a_rare_class_is_rounded(isa):
    inputs = plain_call((10,), 64, 40)
    inputs["W"][:, 39] = -abs(inputs["W"][:, 39])
    check(isa, "MatMul", inputs)
    inputs["W"][:, 39] = -1 / 3
    check(isa, "MatMul", inputs, rounds=False)


@pytest.mark.parametrize(("depth", "width"), [(31, 128), (128, 31), (33, 60)])
def test_small_weights_stay_in_float32(isa, depth, width):
    check(isa, "MatMul", bare_call(9, depth, width), rounds=False)


def test_weights_that_are_not_constant_stay_in_float32(isa):
    inputs = bare_call(9, 64, 64)
    assert bits(run_directly("MatMul", inputs, precision="fast")["Y"]) == bits(run_directly("MatMul", inputs)["Y"])


@pytest.mark.parametrize("dropped", [0, 1])
@pytest.mark.parametrize("precisions", [("fast", "fast"), ("full", "full"), ("fast", "full")], ids="-".join)
def test_equal_weights_outlive_the_session_that_packed_them(isa, precisions, dropped):
    inputs = bare_call(9, 300, 200)
    want = results("MatMul", inputs, precision=precisions[1 - dropped])
    assert_close("MatMul", inputs, want)
    sessions = []
    for precision in precisions:
        model, feeds = model_of("MatMul", inputs, precision=precision)
        graph = model.graph
        graph.initializer.add().CopyFrom(graph.initializer[0])
        graph.input.add().CopyFrom(graph.input[0])
        graph.output.add().CopyFrom(graph.output[0])
        graph.initializer[1].name, graph.input[1].name, graph.output[1].name = "twin_w", "twin_x", "twin_y"
        twin = {"input": ["twin_x", "twin_w"], "output": ["twin_y"], "attribute": graph.node[0].attribute}
        graph.node.add(op_type="MatMul", domain=DOMAIN, **twin)
        sessions.append(load(model))
    del sessions[dropped]
    gc.collect()
    results("MatMul", inputs | {"W": -inputs["W"]})  # It would be given the memory, had that been freed.
    for y in run(sessions[0], feeds | {"twin_x": feeds["X"]}):
        assert bits(y) == bits(want["Y"])


@pytest.mark.parametrize("precision", ["full", "fast"])
def test_weights_that_differ_in_one_element_are_not_shared(isa, precision):
    inputs = bare_call(9, 300, 200)
    model, feeds = model_of("MatMul", inputs, precision=precision)
    session = load(model)
    for place in (1, 777, 30001, -1):
        other = inputs | {"W": inputs["W"].copy()}
        other["W"].flat[place] *= -1
        assert_close("MatMul", other, results("MatMul", other, precision=precision))
    assert_close("MatMul", inputs, {"Y": run(session, feeds)[0]})
