"""The norm kernels against the oracle, on every way that a tensor is cut into tiles."""

import numpy as np
import pytest

from ortnorm._ops import ACTIVATIONS
from reference import FLOATS
from support.cuda_cases import BF16, F16, F32, F64, WIDENING, check, compare, inputs_for, normal

LAST = {"channels_last": 1}
TRAINING = {"training_mode": 1}
SINGLE = {"axis": 1, "single_axis": 1}

WALKS = {
    "rows of one": ("LayerNorm", (5, 1), {}),
    "short rows": ("LayerNorm", (37, 24), {}),
    "odd rows": ("LayerNorm", (9, 333), {}),
    "a row to a block": ("LayerNorm", (3, 2048), {}),
    "long rows": ("RMSNorm", (2, 20000), {}),
    "long odd rows": ("LayerNorm", (2, 17001), {}),
    "two axes": ("RMSNorm", (3, 5, 16), {"axis": 1}),
    "one inner axis": ("LayerNorm", (2, 24, 5, 40), SINGLE),
    "one inner axis, odd": ("RMSNorm", (2, 7, 3, 23), SINGLE),
    "one long inner axis": ("LayerNorm", (1, 1100, 24), SINGLE),
    "groups": ("GroupNorm", (2, 12, 8, 8), {"num_groups": 4}),
    "odd groups": ("GroupNorm", (2, 9, 7, 7), {"num_groups": 3}),
    "groups in pieces": ("GroupNorm", (1, 22, 40, 40), {"num_groups": 2}),
    "channels in pieces": ("GroupNorm", (1, 4, 9000), {"num_groups": 2}),
    "groups of rank 2": ("GroupNorm", (7, 48), {"num_groups": 3}),
    "instances": ("InstanceNorm", (2, 5, 24), {}),
    "narrow groups, last": ("GroupNorm", (2, 6, 6, 120), {"num_groups": 12, **LAST}),
    "narrow groups in pieces, last": ("GroupNorm", (1, 701, 120), {"num_groups": 12, **LAST}),
    "wide groups, last": ("GroupNorm", (2, 9, 256), {"num_groups": 2, **LAST}),
    "wide odd groups, last": ("GroupNorm", (1, 9, 8 * 521), {"num_groups": 8, **LAST}),
    "very wide groups, last": ("GroupNorm", (1, 3, 20000), {"num_groups": 2, **LAST}),
    "one group, last": ("GroupNorm", (2, 50, 3), {"num_groups": 1, **LAST}),
    "three instances, last": ("InstanceNorm", (2, 6000, 3), LAST),
    "many instances, last": ("InstanceNorm", (1, 3, 1096), LAST),
    "instances in many pieces, last": ("InstanceNorm", (1, 1100, 72), LAST),
    "batch": ("BatchNorm", (3, 5, 4, 8), {}),
    "batch, long": ("BatchNorm", (1, 2, 9001), {}),
    "batch, last": ("BatchNorm", (3, 50, 72), LAST),
    "batch of rank 1": ("BatchNorm", (100,), {}),
    "training": ("BatchNorm", (3, 5, 4, 8), TRAINING),
    "training on many samples": ("BatchNorm", (300, 2, 3), TRAINING),
    "training, last": ("BatchNorm", (9, 100, 72), {**TRAINING, **LAST}),
    "training of rank 2": ("BatchNorm", (40, 33), TRAINING),
    "training of rank 1": ("BatchNorm", (30000,), TRAINING),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("walk", WALKS)
def test_matches_the_oracle_with_the_same_bits_each_time(device, walk, dtype):
    op, shape, attributes = WALKS[walk]
    inputs = inputs_for(op, shape, dtype, **attributes)
    first = check(device, op, inputs, attributes)
    device.shuffle()
    second = device.run(op, inputs, attributes, list(first))
    assert all(first[name].tobytes() == second[name].tobytes() for name in first)


@pytest.mark.parametrize("walk", WALKS)
def test_all_fused_inputs_in_place(device, walk):
    op, shape, attributes = WALKS[walk]
    attributes = {**attributes, "activation": "silu"}
    inputs = inputs_for(op, shape, F16, **attributes)
    if op in ("LayerNorm", "RMSNorm"):
        per_sample = (shape[0], *[1] * (len(shape) - 2), shape[-1])
    else:
        channel = len(shape) - 1 if attributes.get("channels_last") else 1
        per_sample = tuple(size if axis in (0, channel) else 1 for axis, size in enumerate(shape))
    inputs |= {"skip": normal(shape, F16, 5), "skip_bias": normal(per_sample, F16, 6)}
    inputs |= {"mod_scale": normal(per_sample, F32, 7), "mod_bias": normal(per_sample, BF16, 8)}
    x = device.put(inputs["X"])
    got = device.run(op, {**inputs, "X": x}, attributes, ["Y", "Sum"], out=x)
    compare({"Y": device.get(x), "Sum": got["Sum"]}, op, inputs, attributes)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(device, activation, dtype):
    inputs = inputs_for("LayerNorm", (8, 64), dtype)
    inputs["X"][0, 0] = np.nan
    for reach in (1, 200):
        inputs["scale"] = np.linspace(0, reach, 64).astype(dtype)
        check(device, "LayerNorm", inputs, {"activation": activation, "alpha": 0.25})


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("other", FLOATS, ids=str)
def test_mixed_types(device, dtype, other):
    inputs = inputs_for("RMSNorm", (3, 32), other) | {"X": normal((3, 32), dtype)}
    assert check(device, "RMSNorm", inputs, {})["Y"].dtype == other
    for third in FLOATS:
        inputs = inputs_for("BatchNorm", (4, 16), third) | {"X": normal((4, 16), dtype), "scale": normal(16, other)}
        check(device, "BatchNorm", inputs, {})
        assert check(device, "BatchNorm", inputs, TRAINING)["running_var"].dtype == third


def test_statistics_in_bfloat16(device):
    got = check(device, "LayerNorm", inputs_for("LayerNorm", (3, 40)), {"stash_type": 16})
    assert got["Mean"].dtype == got["InvStdDev"].dtype == BF16


@pytest.mark.parametrize("name", ["X", "scale", "bias", "skip", "out"])
def test_an_array_off_a_16_byte_boundary(device, name):
    inputs = inputs_for("LayerNorm", (3, 64), F16) | {"skip": normal((3, 64), F16, 5)}
    if name == "out":
        got = device.run("LayerNorm", inputs, out=device.put_unaligned(inputs["X"]))
    else:
        got = device.run("LayerNorm", {**inputs, name: device.put_unaligned(inputs[name])})
    compare(got, "LayerNorm", inputs, {})


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("spatial", [(), (8,), (900,)])
@pytest.mark.parametrize("parts", [(16, 32), (5, 43), (0, 48), (8, 0, 24, 16), (4,) * 12])
def test_joined_inputs(device, parts, spatial, last):
    shapes = [(2, *spatial, size) if last else (2, size, *spatial) for size in parts]
    first, *more = [normal(shape, F32, seed) for seed, shape in enumerate(shapes)]
    for op, attributes in ("ConcatGroupNorm", {"num_groups": 4}), ("ConcatBatchNorm", {"training_mode": last}):
        inputs = inputs_for(op, (1, 48)) | {"X": first, "more": more}
        check(device, op, inputs, {**attributes, "channels_last": last}, ["Y", "Sum"] if last else ["Y"])


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_and_broadcasts(device, seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    def thin(shape, axes):
        """A shape that broadcasts to `shape`, varying along some of `axes`."""
        return tuple(size if axis in axes and rng.random() < 0.6 else 1 for axis, size in enumerate(shape))

    for _ in range(25):
        op = pick(["LayerNorm", "RMSNorm", "GroupNorm", "ConcatGroupNorm", "InstanceNorm", "BatchNorm"])
        shape = tuple(pick([1, 2, 3, 4, 8, 12]) for _ in range(rng.integers(2, 5)))
        dtype, every = pick(FLOATS), range(len(shape))
        attributes = {"activation": pick(["none", "relu"]), "epsilon": 0.01}
        if op in ("LayerNorm", "RMSNorm"):
            attributes |= {"axis": pick(every), "single_axis": pick([0, 1])}
            inputs = {name: normal(thin(shape, every), pick(FLOATS), 1) for name in ("scale", "bias")}
            modulated = every
        else:
            attributes["channels_last"] = pick([0, 1])
            channel = len(shape) - 1 if attributes["channels_last"] else 1
            if op == "BatchNorm":
                attributes["training_mode"] = pick([0, 1])
            elif op != "InstanceNorm":
                attributes["num_groups"] = pick([n for n in (1, 2, 3, 4) if shape[channel] % n == 0])
            inputs = inputs_for(op, shape, pick(FLOATS), **attributes)
            modulated = (0, channel)
        for name in ("mod_scale", "mod_bias"):
            if rng.random() < 0.5:
                inputs[name] = normal(thin(shape, modulated), pick(FLOATS), len(name))
        inputs["X"] = normal(shape, dtype, seed)
        if rng.random() < 0.3:
            inputs |= {"X": normal(thin(shape, every), dtype, seed), "skip": normal(shape, dtype, 9)}
        for name in ("skip", "skip_bias"):
            if rng.random() < 0.4:
                inputs.setdefault(name, normal(thin(shape, every), dtype, len(name)))
        if op == "ConcatGroupNorm":
            inputs["X"], *inputs["more"] = np.array_split(inputs["X"], 3, channel)
        check(device, op, inputs, attributes)


@pytest.mark.parametrize(
    ("op", "shape", "attributes"),
    [
        ("LayerNorm", (0, 4), {}),
        ("LayerNorm", (3, 0), {}),
        ("GroupNorm", (2, 4, 0), {"num_groups": 2}),
        ("BatchNorm", (0, 3, 2), TRAINING),
        ("BatchNorm", (2, 0, 2), TRAINING),
    ],
)
@pytest.mark.parametrize("dtype", [F16, F64], ids=str)
def test_empty_tensors_give_empty_results_and_nan_statistics(device, op, shape, attributes, dtype):
    assert check(device, op, inputs_for(op, shape, dtype), attributes)["Y"].shape == shape


@pytest.mark.parametrize("case", WIDENING)
def test_a_parameter_widens_y_alone(device, case):
    check(device, *WIDENING[case])
