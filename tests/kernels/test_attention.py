"""Attention against float64, on every instruction set."""

import numpy as np
import pytest

import reference
from support.attention import LOWEST, oracle, plain_call, random_call
from support.matmul import BOUND, TYPES
from support.nodes import load, run, run_directly
from support.products import node_model
from support.tool_models import parse


def attend(inputs, threads=1, **attributes):
    return run_directly("Attention", inputs, threads=threads, **attributes)["Y"]


def check(inputs, counts=(2, 5), **attributes):
    got = attend(inputs, **attributes)
    assert got.dtype == inputs["Q"].dtype
    assert reference.error(got, oracle(inputs, **attributes)) <= BOUND
    for threads in counts:
        assert attend(inputs, threads, **attributes).tobytes() == got.tobytes(), f"it differs on {threads} threads"
    return got


@pytest.mark.parametrize("seed", range(200))
def test_random_calls(isa, seed):
    inputs, attributes = random_call(seed, TYPES[seed % 4 == 0])
    check(inputs, **attributes)


@pytest.mark.parametrize("axis", range(4))
def test_every_small_size(isa, axis):
    for size in range(1, 81):
        sizes = [7, 19, 5, 9]
        sizes[axis] = size
        check(plain_call((2,), *sizes), counts=())


@pytest.mark.parametrize(
    "sizes", [(70, 499, 80, 79), (1, 1501, 64, 64), (301, 301, 33, 17), (5, 67, 300, 270)], ids=str
)
def test_large_calls_with_a_causal_mask(isa, sizes):
    queries, keys = sizes[:2]
    visible, inputs = np.tri(queries, keys, keys - queries, bool), plain_call((1, 3), *sizes)
    check(inputs)
    check(inputs | {"mask": np.where(visible, np.float32(0), LOWEST)})
    check(inputs | {"condition": visible[::-1, ::-1].copy(), "fill": np.array(-np.inf, np.float32)})


def test_one_tensor_holds_q_k_and_v(isa):
    packed = np.random.default_rng(0).standard_normal((2, 37, 3, 4, 24), np.float32)
    attributes = {f"{name}_slice": [2, index, index + 1] for index, name in enumerate("qkv")}
    attributes |= {f"{name}_axes": [0, 3, 1, 4] for name in "qkv"}
    assert check(dict.fromkeys("QKV", packed), scale=0.25, y_axes=[0, 2, 1, 3], **attributes).shape == (2, 37, 4, 24)


@pytest.mark.parametrize("seed", range(12))
def test_a_session_gives_the_same_bits(isa, seed):
    inputs, attributes = random_call(300 + seed, TYPES[seed % 4 == 0])
    want = attend(inputs, **attributes)
    for constants in ((), inputs.keys() - {"Q"}):
        model, feeds = node_model("Attention", inputs, ["Y"], attributes, constants=constants)
        assert run(load(model, threads=2), feeds)[0].tobytes() == want.tobytes()


@pytest.mark.parametrize("axis", [0, 1, 2, 4])
def test_empty_tensors(isa, axis):
    batch, *sizes = (0 if index == axis else size for index, size in enumerate((2, 3, 4, 5, 6)))
    check(plain_call((batch,), *sizes))


@pytest.mark.parametrize("offset", [-1e4, 1e4, 1e6])
def test_scores_far_from_zero(isa, offset):
    """Whole numbers, which float32 holds exactly. The largest of a row may come last."""
    inputs = {name: np.round(value * 2) for name, value in plain_call((2,), 9, 403, 4, 7).items()}
    check(inputs | {"bias": np.float32(offset + np.outer(np.arange(-4, 5), np.arange(403)))})


@pytest.mark.parametrize("nan_to_zero", [0, 1])
@pytest.mark.parametrize("floor", [-np.inf, LOWEST])
@pytest.mark.parametrize("slot", ["bias", "condition", "mask"])
@pytest.mark.parametrize("keys", [1, 21, 403])
def test_wholly_masked_rows(isa, slot, keys, floor, nan_to_zero):
    inputs, visible = plain_call((2,), 11, keys, 8, 5), np.ones((11, keys), bool)
    visible[[0, 4, 10]] = visible[5, :-1] = visible[6, 1:] = False
    if slot == "condition":
        inputs |= {"condition": visible, "fill": np.array(floor, np.float32)}
    else:
        inputs[slot] = np.where(visible, 0, floor).astype(np.float32)
    got = check(inputs, counts=(), nan_to_zero=nan_to_zero)[:, 4]
    want = inputs["V"].mean(1) if floor == LOWEST else 0 if nan_to_zero else np.nan
    np.testing.assert_allclose(got, want, atol=1e-6)


@pytest.mark.parametrize("nan_to_zero", [0, 1])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("slot", ["Q", "bias", "mask"])
def test_what_is_not_finite_reaches_only_its_own_row(isa, slot, value, nan_to_zero):
    inputs = plain_call((2,), 23, 301, 9, 5) | {name: np.zeros((2, 23, 301), np.float32) for name in ("bias", "mask")}
    want = attend(inputs)
    inputs[slot][1, [0, 7, 22], [0, -1, 4]] = value
    want[1, [0, 7, 22]] = 0 if nan_to_zero else np.nan
    np.testing.assert_array_equal(attend(inputs, nan_to_zero=nan_to_zero), want)


@pytest.mark.parametrize("nan_to_zero", [0, 1])
@pytest.mark.parametrize("masking", ["none", "condition", "mask"])
@pytest.mark.parametrize("slot", ["K", "V"])
def test_a_nan_among_the_keys_or_values(isa, slot, masking, nan_to_zero):
    """A fill hides one in K, but a mask does not, and a weight of zero hides none in V."""
    inputs, visible = plain_call((3,), 40, 301, 9, 5), np.tri(40, 301, -1, bool)
    inputs[slot][[0, 1], [20, 300], 2] = np.nan
    if masking == "condition":
        inputs |= {"condition": visible, "fill": np.array(-np.inf, np.float32)}
    elif masking == "mask":
        inputs["mask"] = np.where(visible, 0, -np.inf).astype(np.float32)
    check(inputs, nan_to_zero=nan_to_zero)


@pytest.mark.parametrize("value", [1, np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("floor", [-np.inf, LOWEST])
@pytest.mark.parametrize(("queries", "keys", "width"), [(1, 70, 16), (37, 37, 5), (40, 301, 33)])
def test_masks_that_cut_off_the_last_keys(isa, queries, keys, width, floor, value):
    """As in onnxruntime's own ops, a weight of zero hides nothing in V that is not finite."""
    lengths = np.array([1, 2, 17, keys // 2, keys - 1, keys - 1])
    inputs = plain_call((len(lengths),), queries, keys, 9, width)
    inputs["V"][range(5), [1, keys - 1, 17, keys - 2, keys - 1], [0, -1, 3, -1, -1]] = value
    padding = np.arange(keys) < lengths[:, None, None]
    stock = parse("""
    g (float[b, l, d] Q, float[b, s, d] K, float[b, s, e] V, float[b, m, s] mask) => (float[b, l, e] Y) {
        k = Transpose <perm = [0, 2, 1]> (K)  s = MatMul(Q, k)  t = Add(s, mask)  p = Softmax(t)  Y = MatMul(p, V)
    }""")
    session = load(stock)
    for visible in (padding, padding & np.tri(queries, keys, dtype=bool)):
        inputs["mask"] = np.where(visible, 0, floor).astype(np.float32)
        np.testing.assert_allclose(check(inputs, counts=(3,)), session.run(None, inputs)[0], rtol=0, atol=BOUND)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    ("changed", "attributes", "message"),
    [
        (dict.fromkeys("QKV", ones(3, 3, dtype=np.float64)), {}, "Q has type float64"),
        ({"V": ones(2, 4, 6, dtype=np.float16)}, {}, "V has type float16"),
        ({"mask": ones(4, dtype=bool)}, {}, "mask has type bool"),
        ({"condition": ones(4), "fill": ones()}, {}, "condition has type float32"),
        ({"condition": ones(4, dtype=bool)}, {}, "fill"),
        ({"fill": ones()}, {}, "condition"),
        ({"condition": ones(4, dtype=bool), "fill": ones(2)}, {}, "fill"),
        (dict.fromkeys("QKV", ones(5)), {}, "rank"),
        ({"K": ones(4, 5)}, {}, "rank"),
        ({"K": ones(2, 4, 7)}, {}, "Q and K must agree"),
        ({"V": ones(2, 5, 6)}, {}, "K and V must agree"),
        ({"Q": ones(2, 3, 0), "K": ones(2, 4, 0)}, {}, "size 1 or more"),
        ({"K": ones(3, 4, 5)}, {}, "broadcast"),
        ({"bias": ones(3)}, {}, "bias"),
        ({"mask": ones(2, 4)}, {}, "mask"),
        ({"mask": ones(1, 2, 3, 4)}, {}, "mask"),
        ({}, {"q_slice": [0, 1]}, "q_slice"),
        ({}, {"q_slice": [1, 2, 2]}, "q_slice"),
        ({}, {"q_slice": [1, 0, 4]}, "q_slice"),
        ({}, {"q_slice": [3, 0, 1]}, "q_slice"),
        ({}, {"k_axes": [0, 1, 1]}, "k_axes"),
        ({}, {"k_axes": [0, 1, 3]}, "k_axes"),
        ({}, {"k_axes": [0, 1, -1]}, "k_axes"),
        ({"V": ones(2, 4, 6, 2)}, {"v_axes": [0, 1, 2]}, "v_axes"),
        ({}, {"k_repeats": 0}, "k_repeats"),
        (dict.fromkeys("QKV", ones(3, 3)), {"v_repeats": 2}, "V .* rank 3 or more"),
        ({}, {"y_axes": [1, 0]}, "y_axes"),
        ({}, {"y_axes": [0, 2, 2]}, "y_axes"),
        ({}, {"fill_where": 2}, "fill_where is 2"),
        ({}, {"nan_to_zero": 2}, "nan_to_zero is 2"),
    ],
)
def test_errors(changed, attributes, message):
    with pytest.raises((TypeError, ValueError), match=f"^Attention: .*{message}"):
        attend(plain_call((2,), 3, 4, 5, 6) | changed, **attributes)
