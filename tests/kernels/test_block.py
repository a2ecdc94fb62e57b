"""InvertedResidual against float64, on every instruction set, and however its work is cut."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reference
from ortnorm._ops import ACTIVATIONS, BLOCK, STAGES
from support.blocks import FORMS, block_call, block_oracle, run_block
from support.conv import BOUND
from support.fast import WORST


def check(inputs, attributes, bound=BOUND, threads=(2, 3, 4, 16)):
    got = run_block(inputs, **attributes)
    assert reference.error(got, block_oracle(inputs, **attributes)) <= bound
    for count in threads:
        assert run_block(inputs, count, **attributes).tobytes() == got.tobytes()
    return got


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("shape", "wide", "kernel", "stride"),
    [
        ((1, 16, 112, 67), 50, (3, 3), 2),
        ((1, 24, 56, 56), 72, (3, 3), 1),
        ((2, 40, 29, 28), 120, (5, 5), 1),
        ((1, 9, 53, 14), 100, (7, 7), 1),
        ((1, 80, 14, 14), 184, (3, 3), 1),
        ((3, 48, 7, 7), 200, (5, 5), 1),
        ((1, 200, 170, 5), 40, (3, 3), 1),
        ((1, 64, 200, 9), 70, (3, 5), 1),
        ((5, 8, 3, 2), 33, (3, 3), 2),
    ],
)
def test_the_sizes_of_real_blocks(isa, form, shape, wide, kernel, stride):
    inputs, attributes = block_call(form, shape, wide, 21, kernel, stride)
    if "p" in form:
        inputs["residual"] = np.random.default_rng(1).standard_normal(run_block(inputs, **attributes).shape, np.float32)
    check(inputs, attributes)


@settings(max_examples=150)
@given(st.data())
def test_any_call(isa, data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    form, kernel = pick(*FORMS), pick((3, 3), (3, 3), (5, 5), (7, 3), (2, 2), (1, 1), (3,), (3, 3, 3))
    sizes = [pick(*([1, 7, 8, 13, 17, 27, 50] if len(kernel) < 3 else [1, 4, 7])) for _ in kernel]
    pads = (
        [data.draw(st.integers(0, taps)) for taps in kernel * 2] if pick(True, False) else [k // 2 for k in kernel] * 2
    )
    sizes = [
        max(size, taps - pads[i] - pads[i + len(kernel)])
        for i, (size, taps) in enumerate(zip(sizes, kernel, strict=True))
    ]
    shape = (pick(1, 1, 2, 0), pick(1, 8, 19), *sizes)
    inputs, attributes = block_call(
        form, shape, pick(1, 7, 32, 45), pick(1, 5, 24), kernel, pick(1, 1, 2, 3), pads=pads
    )
    for stage in STAGES:
        attributes |= {f"{stage}_activation": pick(*ACTIVATIONS), f"{stage}_alpha": pick(0.25, 0.5)}
        if pick(False, False, True):
            inputs.pop(f"{stage}_B", None)
    if "p" in form and pick(True, False):
        y = block_oracle(inputs, **attributes).shape
        sizes = pick(y, y, y[1:], (*y[:2], *[1] * len(kernel)), y[-1:], [2 if size == 1 else size for size in y])
        inputs["residual"] = np.random.default_rng(1).standard_normal(sizes, np.float32)
    check(inputs, attributes, threads=(2, 5))


@pytest.mark.parametrize("form", ["edp", "edsp", "ep"])
def test_zeros_are_skipped_in_both_products(isa, form):
    inputs, attributes = block_call(
        form, (1, 130, 28, 28), 264, 136, expand_activation="relu", depthwise_activation="relu"
    )
    inputs["X"] *= np.random.default_rng(1).random(inputs["X"].shape) < 0.2
    inputs["depthwise_B" if "d" in form else "expand_B"] -= 1
    check(inputs, attributes)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("plane", [(28, 28), (14, 9), (7, 7)])
def test_fast_precision_rounds(isa, form, plane, monkeypatch):
    monkeypatch.setenv("ORTNORM_CONV", "pointwise")  # Otherwise it would round only on a processor where that pays.
    inputs, attributes = block_call(form, (1, 128, *plane), 200, 136)
    rounded = check(inputs, attributes | {"precision": "fast"}, 2 * WORST)
    assert (rounded != run_block(inputs, **attributes)).any() == (isa != "baseline")


@pytest.mark.parametrize("form", ["edp", "dp", "ed", "ep"])
@pytest.mark.parametrize("precision", ["full", "fast"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_an_odd_value_reaches_only_its_own_window(isa, form, precision, value):
    inputs, attributes = block_call(form, (1, 64, 28, 28), 136, 64, precision=precision)
    clean = run_block(inputs, **attributes)
    inputs["X"][0, 5, 13, 27] = value
    with np.errstate(all="ignore"):
        want = block_oracle(inputs, **attributes)
    reached = np.zeros((28, 28), bool)
    reached[(slice(12, 15), slice(26, 28)) if "d" in form else (13, 27)] = True
    got = run_block(inputs, **attributes)
    assert got[..., ~reached].tobytes() == clean[..., ~reached].tobytes()
    np.testing.assert_array_equal(np.isfinite(got), np.isfinite(want))
    for threads in (2, 16):
        np.testing.assert_array_equal(run_block(inputs, threads, **attributes), got)


@pytest.mark.parametrize("form", FORMS)
def test_float16_is_rounded_after_each_stage(isa, form):
    inputs, attributes = block_call(form, (2, 16, 28, 28), 40, 21)
    inputs = {slot: value.astype(np.float16) for slot, value in inputs.items()}
    assert check(inputs, attributes, 2 * np.finfo(np.float16).eps).dtype == np.float16


def test_an_empty_plane_leaves_the_padding():
    inputs, attributes = block_call("dsp", (2, 4, 0, 5), 8, 3, pads=[2, 1, 2, 1])
    assert check(inputs, attributes).shape == (2, 3, 2, 5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.zeros((1, 4, 5, 5))}, "X has type float64, but it must be float32 or float16"),
        ({"X": np.zeros((1, 4), np.float32)}, r"X has shape \[1, ?4\], but its rank"),
        ({"expand_W": np.zeros((8, 4, 3, 3), np.float32)}, "expand_W has shape .* each spatial size must be 1"),
        ({"expand_W": np.zeros((8, 5, 1, 1), np.float32)}, "expand_W has shape .* must match the channels"),
        ({"expand_W": None}, "expand_W is missing"),
        ({"depthwise_W": None, "depthwise_B": None}, "depthwise_W is missing"),
        ({"depthwise_B": np.zeros(7, np.float32)}, r"depthwise_B has shape \[7\]"),
        ({"squeeze_W": None, "squeeze_B": None}, "squeeze_W is missing"),
        ({"excite_W": np.zeros((1, 3, 1, 1), np.float32), "excite_B": None}, "excite_W has shape .* axis 0"),
        ({"project_W": None, "project_B": None}, "project_W is missing"),
        ({"project_W": np.zeros((3, 8, 1, 1), np.float16)}, "project_W has type float16"),
        ({"residual": np.zeros((1, 2, 5, 5), np.float32)}, "residual has shape"),
    ],
)
def test_bad_inputs_are_named(changes, message):
    inputs, attributes = block_call("edsp", (1, 4, 5, 5), 8, 3)
    with pytest.raises((TypeError, ValueError), match=f"^{BLOCK}: {message}"):
        run_block(inputs | changes, **attributes)
