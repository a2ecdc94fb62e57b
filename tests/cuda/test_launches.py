"""What is launched, as the emulated device sees it. Most tests run only the blocks at the ends of a grid."""

import math
import mmap

import numpy as np
import pytest

import ortnorm
from ortnorm import _cuda_arrays
from support.cuda_cases import F16, F32, check, compare, inputs_for, normal
from support.cuda_devices import FakeArray

LAST = {"channels_last": 1}


def untouched(shape, dtype):
    """Zeros that take no memory until they are written."""
    try:
        memory = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, mmap.MAP_PRIVATE)
    except OSError:
        pytest.skip("the system does not lend that much address space")
    return FakeArray(np.frombuffer(memory, dtype).reshape(shape))


def launches_of(emulated, op, shape, dtype, attributes):
    emulated.controls.edge_blocks = 1
    x = untouched(shape, dtype)
    inputs = inputs_for(op, (1, *shape[1:]), dtype, **attributes) | {"X": x}
    emulated.run(op, inputs, attributes, out=x)
    return emulated.controls.launches


@pytest.mark.parametrize(
    ("op", "shape", "attributes"),
    [
        ("LayerNorm", (4096, 1024), {}),
        ("RMSNorm", (4096, 16384), {}),
        ("LayerNorm", (32, 384, 14, 14), {"axis": 1, "single_axis": 1}),
        ("GroupNorm", (8, 640, 32, 32), {"num_groups": 32}),
        ("GroupNorm", (8, 16, 16, 1280), {"num_groups": 32, **LAST}),
        ("BatchNorm", (64, 256, 56, 56), {}),
        ("BatchNorm", (64, 56, 56, 256), LAST),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_sets_that_fit_take_one_launch_and_no_scratch(emulated, op, shape, attributes, dtype):
    assert len(launches_of(emulated, op, shape, dtype, attributes)) == 1
    assert emulated.cupy.allocated == []


@pytest.mark.parametrize(("shape", "last"), [((1, 320, 64, 64), 0), ((1, 64, 64, 320), 1), ((1, 128, 256, 256), 0)])
def test_one_sample_fills_the_chip(emulated, shape, last):
    launches = launches_of(emulated, "GroupNorm", shape, F16, {"num_groups": 32, "channels_last": last})
    assert len(launches) == 2
    assert all(launch.blocks >= 132 for launch in launches)  # an H100's multiprocessors
    assert sum(emulated.cupy.allocated) < math.prod(shape) * 2 / 50


def test_short_rows_share_a_block(emulated):
    (launch,) = launches_of(emulated, "RMSNorm", (1 << 16, 64), F16, {})
    assert launch.blocks <= (1 << 16) / 8


def test_common_fused_forms_copy_nothing(emulated):
    shape = (2, 16, 4, 8)
    inputs = inputs_for("GroupNorm", (2, 24)) | {"X": normal(shape), "more": [normal((2, 8, 4, 8))]}
    check(emulated, "ConcatGroupNorm", inputs | {"skip": normal((2, 24, 1, 1))}, {"num_groups": 3})
    adaptive = {"mod_scale": normal((2, 1, 1, 8)), "mod_bias": normal((2, 1, 1, 8)), "skip": normal((1, 16, 4, 8))}
    check(emulated, "LayerNorm", inputs_for("LayerNorm", shape) | adaptive, {})
    assert len(emulated.controls.launches) == 2


@pytest.mark.parametrize("kilobytes", [48, 64, 99, 227])
def test_tiles_keep_to_the_shared_memory_of_the_device(emulated, kilobytes):
    emulated.controls.shared_limit = kilobytes * 1024
    inputs = {"X": normal((128, 20000))}
    emulated.controls.edge_blocks = 8
    emulated.run("LayerNorm", inputs)
    assert len(emulated.controls.launches) == (1 if kilobytes >= 99 else 2)


@pytest.mark.parametrize(
    ("op", "shape", "attributes"),
    [
        ("LayerNorm", ((1 << 22) + 8, 1024), {}),
        ("RMSNorm", ((1 << 31) + 8, 2), {}),  # more rows than a grid has blocks
        ("BatchNorm", ((1 << 16) + 8, 16, 4096), {}),
        ("BatchNorm", ((1 << 20) + 8, 64, 64), LAST),
    ],
    ids=str,
)
def test_offsets_beyond_32_bits(emulated, op, shape, attributes):
    emulated.controls.edge_blocks = 300
    inputs = inputs_for(op, (2, *shape[1:]), F16, **attributes)
    x = untouched(shape, F16)
    x.host[[0, -1]] = inputs["X"]
    emulated.run(op, inputs | {"X": x}, attributes, out=x)
    compare({"Y": x.host[[0, -1]]}, op, inputs, attributes)


def test_pow_beyond_32_bits(emulated):
    emulated.controls.edge_blocks = 1
    x = untouched(((1 << 32) + 11,), F16)
    x.host[-11:] = 3
    ortnorm.pow(x, 2, out=x)
    assert x.host[-11:].tolist() == [9] * 11


def test_too_many_groups_in_a_sample_are_refused(emulated):
    x = untouched((1, 1 << 31, 2), F16)
    with pytest.raises(ValueError, match=r"InstanceNorm: a sample has 2147483648 groups.* at most 2147483647"):
        ortnorm.instance_norm(x, out=x)


def test_a_failed_launch_raises_and_the_next_call_works(emulated):
    emulated.controls.broken = True
    with pytest.raises(RuntimeError, match="CUDA failed while launching a kernel: launch failure"):
        emulated.run("LayerNorm", {"X": normal((2, 8))})
    emulated.controls.broken = False
    check(emulated, "LayerNorm", {"X": normal((2, 8))}, {})


def test_a_device_that_the_build_has_no_code_for_is_named(emulated):
    core = _cuda_arrays._core
    assert core.cuda_obstacle(1) is None
    emulated.controls.capability = 61
    assert "device 1 has compute capability 6.1" in core.cuda_obstacle(1)
    assert "invalid device ordinal" in core.cuda_obstacle(7)
    assert emulated.controls.current == 0
