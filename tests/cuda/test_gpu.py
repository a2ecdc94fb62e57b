"""What only a real device can show."""

import numpy as np
import pytest

import ortnorm
from ortnorm import _core
from support.cuda_cases import F16, compare, inputs_for, normal

pytestmark = pytest.mark.gpu


def test_work_is_ordered_on_the_current_stream(gpu):
    torch = gpu.torch
    host = normal((1, 4, 1 << 20))
    source, x = gpu.put(host), gpu.put(np.zeros_like(host))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        busy = torch.ones(8192, 8192, device="cuda")
        busy @ busy  # on any other stream, the norm would overtake the copy
        x.copy_(source)
        y = gpu.get(ortnorm.group_norm(x, 2))
    compare({"Y": y}, "GroupNorm", {"X": host}, {"num_groups": 2})


@pytest.mark.parametrize("shape", [(256, 2, 8192), (1, 4, 1 << 20)], ids=["one launch", "three launches"])
def test_a_cuda_graph_captures_a_call(gpu, shape):
    torch = gpu.torch
    x = gpu.put(normal(shape))
    ortnorm.pow(ortnorm.group_norm(x, 1), 2)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ortnorm.group_norm(x, 1)
        squares = ortnorm.pow(y, 2)
    host = normal(shape, seed=1)
    x.copy_(gpu.put(host))
    graph.replay()
    compare({"Y": gpu.get(y)}, "GroupNorm", {"X": host}, {"num_groups": 1})
    assert torch.equal(squares, y * y)


@pytest.mark.parametrize("groups", [1, 1 << 20])
def test_offsets_beyond_32_bits(gpu, groups):
    if gpu.torch.cuda.mem_get_info()[0] < 10 << 30:
        pytest.skip("needs 10 GB of free device memory")
    pattern = normal((1, 1, 4104), F16)
    x = gpu.put(pattern).expand(1, 1 << 20, -1).contiguous()
    ortnorm.group_norm(x, groups, out=x)
    for channel in (0, (1 << 20) - 1):
        compare({"Y": gpu.get(x[:, channel : channel + 1])}, "GroupNorm", {"X": pattern}, {"num_groups": 1})


def test_cupy(gpu):
    cupy = pytest.importorskip("cupy")
    inputs = inputs_for("GroupNorm", (1, 4, 20000), F16)
    with cupy.cuda.Stream(non_blocking=True):
        x, scale, bias = (cupy.asarray(value) for value in inputs.values())
        y = ortnorm.group_norm(cupy.asfortranarray(x), 2, scale, bias)
        compare({"Y": y.get()}, "GroupNorm", inputs, {"num_groups": 2})
        assert cupy.array_equal(ortnorm.pow(x, 2), x * x)


def test_the_build_runs_on_this_device_and_on_no_absent_one(gpu):
    assert _core.cuda_obstacle(0) is None
    assert "selecting a device" in _core.cuda_obstacle(_core.cuda_device_count())
    assert ortnorm.layer_norm(gpu.put(normal((2, 8)))).shape == (2, 8)
