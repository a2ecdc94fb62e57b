"""Which Slices of our convolutions' joined results are removed."""

import numpy as np
import pytest

from support.convolutions import check, model

pytestmark = pytest.mark.usefixtures("layers")

JOINED = "c = Conv<pads=[1,1,1,1]>(x, w)  j = Concat<axis=1>(c, x)"


def ops_left(body, bounds=(0, 8, 1, 1), outputs="float[] y", **weights):
    constants = {name: np.array([value]) for name, value in zip(("start", "end", "axis", "step"), bounds, strict=True)}
    result = check(model(body, outputs=outputs, **constants, **weights))
    return [node.op_type for node in result.model.graph.node]


@pytest.mark.parametrize(
    ("bounds", "stays"),
    [
        ((0, 8, 1, 1), False),
        ((-8, 100, -3, 1), False),
        ((0, 7, 1, 1), True),
        ((1, 8, 1, 1), True),
        ((0, 8, 1, 2), True),
        ((-1, -9, 1, -1), True),  # All of it, but reversed.
        ((0, 8, 2, 1), True),  # A dynamic size may be larger.
    ],
)
def test_only_one_that_takes_everything_in_order(bounds, stays):
    assert ("Slice" in ops_left(f"{JOINED}  t = Slice(j, start, end, axis, step)  y = Neg(t)", bounds)) == stays


@pytest.mark.parametrize(
    ("body", "outputs", "stays"),
    [
        (f"{JOINED}  t = Slice(j, start, end, axis, step)  y = Neg(t)", "float[] y, float[] j", False),
        (f"{JOINED}  y = Slice(j, start, end, axis, step)", "float[] y", True),
        (
            "c = Conv(x, w)  j = Concat<axis=1>(x, x)  t = Slice(j, start, end, axis, step)  y = Neg(t)",
            "float[] y, float[] c",
            True,
        ),
    ],
)
def test_outputs_keep_their_names_and_other_tensors_are_left(body, outputs, stays):
    assert ("Slice" in ops_left(body, outputs=outputs)) == stays


@pytest.mark.parametrize(
    ("bounds", "channels", "between"),
    [((0, 8, 1, 1), 8, []), ((0, 7, 1, 1), 7, ["Concat", "Slice"]), ((-1, -9, 1, -1), 8, ["Concat", "Slice"])],
)
def test_our_node_reads_the_parts_through_a_whole_one(bounds, channels, between):
    body = f"{JOINED}  t = Slice(j, start, end, axis, step)  y = Conv(t, v)"
    assert ops_left(body, bounds, v=(4, channels, 1, 1)) == ["Conv", *between, "Conv"]


def test_it_stays_for_a_subgraph():
    branch = "g () => (float[] z) { z = Neg(t) }"
    choice = f"k = Constant<value = bool {{1}}>()  y = If<then_branch = {branch}, else_branch = {branch}>(k)"
    assert "Slice" in ops_left(f"{JOINED}  t = Slice(j, start, end, axis, step)  {choice}")
