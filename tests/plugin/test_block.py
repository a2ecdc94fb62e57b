"""InvertedResidual takes its large tensors from the session's allocator."""

import onnxruntime
import pytest

import reference
from ortnorm._ops import BLOCK
from support.blocks import block_call, block_oracle
from support.conv import BOUND
from support.fast import model_of
from support.nodes import load, run


@pytest.mark.parametrize("has_arena", [True, False])
@pytest.mark.parametrize("kernel", [(3, 3), (2, 2)], ids=["together", "apart"])
def test_with_and_without_an_arena(has_arena, kernel):
    inputs, attributes = block_call("edsp", (1, 4, 80, 80), 48, 3, kernel)
    model, feeds = model_of(BLOCK, inputs, **attributes)
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = has_arena
    session = load(model, 2, options=options)
    want = block_oracle(inputs, **attributes)
    for _ in range(2):
        (got,) = run(session, feeds)
        assert reference.error(got, want) <= BOUND
