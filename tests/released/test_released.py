"""Files that a release wrote, kept as they were: every later release must run them, and never regenerates them."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ortnorm
from ortnorm._ops import ACTIVATIONS, DOMAIN, OPS

MODELS = sorted(Path(__file__).parent.glob("*/*.onnx"))
WAYS = {
    "plugin": lambda path: onnxruntime.InferenceSession(path, ortnorm.register(onnxruntime.SessionOptions())),
    "function bodies": onnxruntime.InferenceSession,
    "session": ortnorm.InferenceSession,
    "lowered": lambda path: onnxruntime.InferenceSession(ortnorm.lower(path).model.SerializeToString()),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_it_still_runs(path, way):
    session, stored = WAYS[way](path), np.load(path.with_suffix(".npz"))
    results = session.run(None, {value.name: stored[f"0/in/{value.name}"] for value in session.get_inputs()})
    nodes = onnx.load(path).graph.node
    fast = {
        name
        for node in nodes
        for a in node.attribute
        if (a.name, a.s) == ("precision", b"fast")
        for name in node.output
    }
    may_round = way in ("plugin", "session")
    for index, got in enumerate(results):
        want = stored[f"0/out/{index}"].astype(np.float64)
        tolerance = 4e-3 if got.dtype == np.float16 else 1e-5
        if may_round and session.get_outputs()[index].name in fast:
            tolerance = max(tolerance, 1e-3)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * max(1, np.abs(want).max()))


def test_they_cover_every_op_slot_and_attribute():
    nodes = [node for path in MODELS for node in onnx.load(path).graph.node if node.domain == DOMAIN]
    for name, op in OPS.items():
        its = [node for node in nodes if node.op_type == name]
        assert {slot for node in its for slot, value in zip(op.inputs, node.input, strict=False) if value} == {
            *op.inputs
        }
        assert {slot for node in its for slot, value in zip(op.outputs, node.output, strict=False) if value} == {
            *op.outputs
        }
        assert {attribute.name for node in its for attribute in node.attribute} == {*op.attributes}
    assert {a.s.decode() for node in nodes for a in node.attribute if a.name == "activation"} == {*ACTIVATIONS}
