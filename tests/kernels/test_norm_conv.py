"""The norms with a convolution against float64, on every instruction set."""

import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reference
from support.conv import ALGORITHMS, BOUND, CONVS, check_conv, conv_calls, oracle, plain_call, run_conv
from support.fast import model_of
from support.nodes import load, run


def check_on_any_threads(op, inputs, attributes, outputs=("Y",), counts=(3,)):
    """With every algorithm that can compute it."""
    want = oracle(op, inputs, **attributes)
    for algorithm in ALGORITHMS:
        with mock.patch.dict(os.environ, ORTNORM_CONV=algorithm):
            results = run_conv(op, inputs, outputs, **attributes)
            for name, got in results.items():
                assert got.dtype == inputs["W"].dtype
                assert reference.error(got, want[name]) <= BOUND, f"{name} of {algorithm}"
            for threads in counts:
                for name, got in run_conv(op, inputs, outputs, threads, **attributes).items():
                    assert got.tobytes() == results[name].tobytes(), (
                        f"{name} of {algorithm} differs on {threads} threads"
                    )


@pytest.mark.parametrize("op", CONVS)
@settings(max_examples=120)
@given(st.data())
def test_random_calls(isa, op, data):
    inputs, outputs, attributes = data.draw(conv_calls(op))
    check_on_any_threads(op, inputs, attributes, outputs)


# Each is large along the axis that kernels cut into pieces, and no size is a multiple of a tile.
LARGE = {
    "1x1, several boxes": ((2, 21, 41, 53), 70, (1, 1), {}),
    "1x1, several blocks and a tail": ((1, 300, 7, 7), 131, (1, 1), {}),
    "1x1, a tail alone": ((2, 270, 3, 5), 201, (1, 1), {}),
    "1x1, one place": ((1, 700, 1, 1), 333, (1, 1), {}),
    "3x3, many tiles": ((2, 9, 83, 101), 11, (3, 3), {}),
    "3x3, many channels": ((1, 300, 9, 11), 150, (3, 3), {}),
    "3x3, many small samples": ((37, 12, 5, 6), 21, (3, 3), {}),
    "3x3, one long row": ((1, 5, 2, 3001), 7, (3, 3), {"pad_mode": "reflect"}),
    "3x3, upsampled": ((1, 40, 21, 27), 26, (3, 3), {"upsample": [2, 2], "pad_mode": "wrap"}),
    "3x3x3": ((1, 20, 7, 22, 19), 14, (3, 3, 3), {"pad_mode": "edge"}),
    "3 taps": ((2, 70, 1501), 35, (3,), {}),
    "5 taps": ((1, 270, 203), 50, (5,), {"pad_mode": "reflect"}),
    "7 taps": ((1, 18, 5003), 19, (7,), {}),
    "1x1": ((2, 270, 23, 29), 70, (1, 1), {}),
    "1x1, blocks across samples": ((13, 37, 7, 9), 45, (1, 1), {}),
    "1x1, three outputs": ((3, 21, 41, 37), 3, (1, 1), {}),
    "3x3, fifteen tiles": ((1, 150, 11, 19), 70, (3, 3), {}),
    "strided": ((1, 70, 61, 47), 40, (3, 3), {"strides": [2, 2]}),
    "dilated": ((1, 40, 1203), 30, (7,), {"dilations": [3], "pads": [9, 9]}),
    "transposed": ((1, 70, 17, 21), 20, (4, 4), {"transposed": 1, "strides": [2, 2], "pads": [1] * 4}),
    "a stem": ((2, 3, 97, 203), 37, (7, 7), {"strides": [2, 2]}),
    "patches": ((2, 3, 76, 140), 21, (4, 4), {"strides": [4, 4], "pads": [0] * 4}),
    "a long filter": ((2, 3, 3001), 1, (1023,), {}),
    "widely dilated": ((2, 40, 33, 33), 70, (3, 3), {"dilations": [24, 12], "pads": [24, 12] * 2}),
    "3x3, dilated in bands": ((2, 21, 203, 330), 30, (3, 3), {"dilations": [2, 3], "pads": [2, 3, 1, 4]}),
    "3x3, dilated beyond its outputs": ((3, 9, 15, 20), 7, (3, 3), {"dilations": [6, 9], "pad_mode": "reflect"}),
    "3x3x3, dilated": ((1, 10, 9, 22, 19), 14, (3, 3, 3), {"dilations": [2] * 3, "upsample": [2, 1, 2]}),
    "one place": ((211, 300, 1, 1), 1100, (3, 3), {}),
    "depthwise": ((2, 43, 131, 75), 43, (3, 3), {"group": 43}),
    "depthwise, strided": ((1, 70, 150, 263), 70, (5, 5), {"group": 70, "strides": [2, 2]}),
    "depthwise, small planes": ((3, 330, 6, 7), 330, (7, 7), {"group": 330}),
    "depthwise, 9x9": ((1, 9, 40, 37), 9, (9, 9), {"group": 9}),
    "depthwise, dilated": ((2, 11, 157, 83), 11, (3, 3), {"group": 11, "dilations": [4, 3], "pads": [4, 3] * 2}),
    "depthwise, dilated 5x5": ((1, 9, 19, 17), 9, (5, 5), {"group": 9, "dilations": [2, 2], "pads": [4] * 4}),
    "depthwise, dilated pieces": ((1, 5, 4, 59, 70), 5, (2, 6, 3), {"group": 5, "dilations": [2, 3, 1]}),
    "depthwise, 3x3x3": ((1, 9, 5, 22, 19), 9, (3, 3, 3), {"group": 9, "strides": [2, 2, 1]}),
    "depthwise, tiny slices": ((1, 16, 40, 2, 2), 16, (3, 1, 1), {"group": 16, "pad_mode": "reflect"}),
    "depthwise, wrapped": ((1, 6, 9, 7, 1), 6, (3, 7, 1), {"group": 6, "pad_mode": "wrap"}),
    "depthwise, a line": ((2, 35, 2003), 35, (31,), {"group": 35}),
    "depthwise, a long line": ((1, 20, 7001), 20, (3,), {"group": 20}),
    "1x1, beyond the cache": ((1, 80, 171, 169), 32, (1, 1), {}),
    "groups, a batch of small planes": ((7, 160, 3, 3), 160, (3, 3), {"group": 5}),
    "groups": ((2, 144, 15, 23), 144, (3, 3), {"group": 3}),
    "groups of four": ((1, 132, 45, 61), 132, (3, 3), {"group": 33, "strides": [2, 2]}),
    "2,560 channels": ((1, 2560, 8, 8), 20, (3, 3), {}),
    "2,560 channels, 1x1": ((1, 2560, 8, 8), 20, (1, 1), {}),
}


@pytest.mark.parametrize("case", LARGE)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_large_calls(isa, case, dtype):
    shape, filters, kernel, attributes = LARGE[case]
    inputs, attributes = plain_call("GroupNormConv", shape, filters, kernel, dtype, **attributes)
    rng = np.random.default_rng(1)
    result = oracle("GroupNormConv", inputs, **attributes)["Y"].shape
    inputs["X"] = np.split(inputs["X"][0], [shape[1] // 3], 1)
    inputs["embedding"] = rng.standard_normal((*result[:2], *[1] * len(kernel))).astype(dtype)
    inputs["residual"] = rng.standard_normal(result).astype(dtype)
    check_on_any_threads("GroupNormConv", inputs, attributes, counts=(2, 3, 8, 64))
    plain = {name: inputs[name] for name in ("X", "W", "B", "residual")}  # It is read where it lies.
    attributes |= {"activation": "none", "output_activation": "hard_swish" if filters % 2 else "silu"}
    check_on_any_threads("Conv", plain, attributes, counts=(16,))


@pytest.mark.parametrize("op", CONVS)
@pytest.mark.parametrize("kernel", [(3, 3), (1, 1), (7,), (3, 3, 3)], ids=str)
def test_a_mean_of_10_000_deviations(isa, op, kernel):
    inputs, attributes = plain_call(op, (2, 16, *[11] * len(kernel)), 9, kernel)
    inputs["X"][0] += 1e4
    if op == "BatchNormConv":
        inputs["mean"] += 1e4
    check_on_any_threads(op, inputs, attributes)


@pytest.mark.parametrize("op", CONVS[:3])
@pytest.mark.parametrize("exponent", [126, -147])
@pytest.mark.parametrize("joined", [False, True])
def test_sets_at_the_ends_of_the_range(isa, op, exponent, joined):
    inputs, attributes = plain_call(op, (3, 12, 7, 9), 5, (3, 3), epsilon=0.0)
    x = np.random.default_rng(0).choice([-3.0, -3.0, -2.0, 0.0, 3.0], (3, 12, 7, 9))
    if op == "BatchNormConv":
        x[:, 3:6] *= 2.0**exponent
        inputs["mean"][3:6] = -3 * 2.0**exponent
        inputs["var"][3:6] *= 4.0**exponent
    else:
        x[1:, 3:6] *= 2.0**exponent
    inputs["X"] = np.split(x.astype(np.float32), [4] if joined else [], 1)
    assert np.isfinite(oracle(op, inputs, **attributes)["Y"]).all()
    check_on_any_threads(op, inputs, attributes, ["Y", "Sum"])


@pytest.mark.parametrize("op", CONVS)
@pytest.mark.parametrize("kernel", [(3, 3), (1, 1), (5,), (3, 3, 3)], ids=str)
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_a_nan_reaches_only_the_outputs_that_read_it(isa, op, kernel, groups, monkeypatch):
    shape = (3, 4, *[5] * (len(kernel) - 1), 41)
    inputs, attributes = plain_call(op, shape, 4, kernel, group=groups, activation="none", output_activation="relu6")
    for sample, place, column in (1, 2, 20), (0, 0, 0), (0, 4, 40):
        inputs["X"][0][(sample, 2, *[place] * (len(kernel) - 1), column)] = np.nan
    want = oracle(op, inputs, **attributes)["Y"]
    for algorithm in ALGORITHMS:
        monkeypatch.setenv("ORTNORM_CONV", algorithm)
        got = run_conv(op, inputs, **attributes)["Y"]
        np.testing.assert_allclose(got, want, rtol=0, atol=BOUND * np.nanmax(np.abs(want)), equal_nan=True)


@pytest.mark.parametrize("op", CONVS)
@pytest.mark.parametrize("shape", [(0, 4, 6, 6), (2, 4, 1, 1), (2, 4, 0, 5)], ids=str)
def test_degenerate_sizes(isa, op, shape):
    inputs, attributes = plain_call(op, shape, 3, (3, 3), pads=[2, 1, 2, 1])
    check_on_any_threads(op, inputs, attributes, ["Y", "Sum"] if "Norm" in op else ["Y"])


@pytest.mark.parametrize("name", ["X", "residual"])
def test_out_may_be_an_input(name):
    inputs, attributes = plain_call("Conv", (1, 8, 20, 20), 8, (3, 3))
    inputs["X"][0][0, 0, 9, 9] = 1e6  # The tiles around it are written twice.
    inputs["residual"] = inputs["X"][0][..., ::-1].copy()
    want = run_conv("Conv", inputs, **attributes)["Y"]
    out = inputs["X"][0] if name == "X" else inputs[name]
    assert run_conv("Conv", inputs, out=out, **attributes)["Y"] is out
    np.testing.assert_array_equal(out, want)


@pytest.mark.parametrize("plane", [(1, 1), (2, 3), (7, 7), (9, 33)], ids=str)
@pytest.mark.parametrize("joined", [False, True])
def test_a_gain_before_a_pointwise_layer(isa, plane, joined):
    inputs, attributes = plain_call("ScaledConv", (2, 270, *plane), 75, (1, 1), activation="none")
    inputs["X"] = np.split(inputs["X"][0], [7, 140] if joined else [], 1)
    check_on_any_threads("ScaledConv", inputs, attributes, counts=(2, 7))


def test_a_node_s_algorithm_does_not_depend_on_its_earlier_calls(isa):
    inputs, attributes = plain_call("Conv", (1, 40, 8, 8), 40, (3, 3))
    model, feeds = model_of("Conv", inputs, sizes="dynamic", **attributes)
    session, rng = load(model), np.random.default_rng(0)
    for shape in [(1, 40, 30, 30), (1, 40, 30, 30), (1, 40, 1, 1), (30, 40, 1, 1), (1, 40, 1, 2**15 + 1)] * 2:
        feeds["X"] = rng.standard_normal(shape, np.float32)
        assert run(session, feeds)[0].tobytes() == run(load(model), feeds)[0].tobytes()


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


TRANSPOSED = {"transposed": 1, "W": ones(4, 3, 3, 3)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": []}, "X is missing"),
        ({"X": [ones(1, 4)]}, r"X has shape \[1,4\].*3, 4 or 5"),
        ({"X": [ones(1, 4, 5, 6, dtype=np.float64)]}, "X has type float64.*float32 or float16"),
        ({"X": [ones(1, 2, 5, 6), None]}, "a joined input is missing"),
        ({"X": [ones(1, 2, 5, 6), ones(1, 2, 5, 7)]}, r"a joined input has shape \[1,2,5,7\]"),
        ({"X": [ones(1, 4, 0, 6)], "pads": [2] * 4, "pad_mode": "edge"}, "axis 2 of X is empty"),
        ({"W": None}, "W is missing"),
        ({"W": ones(3, 4, 3, 3, dtype=np.float16)}, "W has type float16.*type of X"),
        ({"W": ones(3, 4, 3)}, r"W has shape \[3,4,3\].*rank of X"),
        ({"W": ones(3, 5, 3, 3)}, r"W has shape \[3,5,3,3\].*axis 1 must match the channels"),
        ({"W": ones(0, 4, 3, 3)}, "W has shape.*each size must be at least 1"),
        ({"W": ones(3, 4, 6, 3)}, "axis 2 of X has size 5 once padded.*dilated kernel's, 6"),
        ({"group": 0}, "group is 0"),
        ({"group": 2}, r"W has shape \[3,4,3,3\].*divisible by group, 2"),
        ({"group": 3}, "W has shape.*channels of X.*divided by group"),
        ({**TRANSPOSED, "group": 2}, "group is 2.*transposed"),
        ({"B": ones(4)}, r"B has shape \[4\].*\[3\]"),
        ({"embedding": ones(1, 2, 1, 1)}, r"embedding has shape \[1,2,1,1\].*broadcast.*\[1,3,3,4\]"),
        ({"residual": ones(1, 1, 3, 3, 4)}, "residual has shape.*no higher rank"),
        ({"residual": ones(1, dtype=np.float16)}, "residual has type float16"),
        ({"scale": ones(3)}, r"scale has shape \[3\]"),
        ({"num_groups": 3}, "X has 4 channels.*must divide"),
        ({"output_activation": "?"}, r"output_activation is '\?'"),
        ({"pad_mode": "mirror"}, "pad_mode is 'mirror'.*constant, reflect, edge or wrap"),
        ({"pads": [1, 1, 1]}, r"pads is \[1,1,1\].*two entries"),
        ({"pads": [0, 0, -1, 0]}, "pads is.*at least 0"),
        ({"pads": [1, 1]}, "pads is for 1 spatial axes, but W.*has 2"),
        ({"pads": [5, 0, 0, 0], "pad_mode": "reflect"}, "pads has 5 for axis 2.*below that axis's size, 5"),
        ({"pads": [2**62] * 4}, "the attributes make axis 2 too long"),
        ({"pads": [2**40] * 4, "strides": [2**45] * 2}, "the result would have shape"),
        ({"strides": 2}, "strides is 2.*list"),
        ({"strides": []}, "strides is empty.*one or more"),
        ({"strides": [1, 0]}, r"strides is \[1,0\].*at least 1"),
        ({"strides": [1, 1], "dilations": [1]}, r"dilations is \[1\].*as many spatial axes as strides, 2"),
        ({"dilations": [1, 2**63 - 1]}, "the attributes make axis 3 too long"),
        ({"upsample": [2**59, 1]}, "the attributes make axis 2 too long"),
        ({"output_padding": [0, 1]}, "output_padding has an entry of 1.*without transposed"),
        ({"transposed": 1}, "W has shape.*axis 0 must match the channels"),
        ({**TRANSPOSED, "output_padding": [0, 1]}, "output_padding has an entry of 1.*below the stride, 1"),
        ({**TRANSPOSED, "pad_mode": "edge"}, "pad_mode is 'edge'.*transposed"),
        ({**TRANSPOSED, "upsample": [2, 2]}, "upsample has an entry of 2.*transposed"),
        ({**TRANSPOSED, "dilations": [2, 2]}, "dilations has an entry of 2.*transposed"),
        ({**TRANSPOSED, "pads": [4, 0, 3, 0]}, "pads crop 7 from axis 2.*its 7"),
    ],
)
def test_errors(change, message):
    call = {"X": [ones(1, 4, 5, 6)], "W": ones(3, 4, 3, 3), "num_groups": 2} | change
    inputs = {name: call.pop(name) for name in ("X", "W", "B", "embedding", "residual", "scale") if name in call}
    with pytest.raises((ValueError, TypeError), match=f"^GroupNormConv: {message}"):
        run_conv("GroupNormConv", inputs, **call)


@pytest.mark.parametrize("op", ["GroupNormConv", "BatchNormConv"])
@pytest.mark.parametrize("with_sum", [False, True])
def test_one_sample_with_two_modulations(op, with_sum):
    inputs, attributes = plain_call(op, (1, 8, 9, 7), 5, (3, 3))
    inputs["mod_scale"] = np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 8, 1, 1)
    if with_sum:
        inputs["skip"] = inputs["mod_scale"][:1]
    check_on_any_threads(op, inputs, attributes, ("Y", "Sum") if with_sum else ("Y",))


@pytest.mark.parametrize("kernel", [(3, 3), (1, 1)])
@pytest.mark.parametrize("statistic", ["centered", "square"])
@pytest.mark.parametrize("channels", [6, 1100])
def test_places_at_the_ends_of_the_range(isa, kernel, statistic, channels):
    attributes = {"epsilon": 0.0, "statistic": statistic, "keep_zero": 1}
    inputs, attributes = plain_call("ChannelNormConv", (2, channels, 5, 8), 4, kernel, **attributes)
    inputs["X"][0] *= np.float32([3e37, 1, 2**-140, 0, 1])[:, None]
    check_conv("ChannelNormConv", inputs, run_conv("ChannelNormConv", inputs, **attributes), attributes)


@pytest.mark.parametrize("dilation", [1, 2, 5, 32, 33])
@pytest.mark.parametrize("taps", [2, 3, 4, 5, 6, 7, 9, 11, 31])
def test_long_and_dilated_kernels_along_a_line(isa, taps, dilation):
    reach = (taps - 1) * dilation
    for samples, length, mode, upsample in (3, 7, "constant", 1), (1, 1500, "reflect", 1), (2, 131, "wrap", 2):
        geometry = {"dilations": [dilation], "pads": [reach // 2, reach - reach // 2], "upsample": [upsample]}
        inputs, attributes = plain_call("Conv", (samples, 19, length), 41, (taps,), pad_mode=mode, **geometry)
        check_on_any_threads("Conv", inputs, attributes)
