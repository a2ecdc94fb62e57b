"""One-node models of the matrix products and of Attention."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import onnx

from ortnorm._ops import DOMAIN, OPS
from support.nodes import element_type, make_model

PARAMETERS = ("W", "B", "W2", "B2", "W3", "B3", "output_scale", "scale", "bias")


def _listed(slots: Sequence[str], present: Collection[str]) -> list[str]:
    names = [name if name in present else "" for name in slots]
    while not names[-1]:
        names.pop()
    return names


def node_model(
    op: str,
    inputs: dict[str, np.ndarray],
    outputs: Collection[str],
    attributes: dict,
    *,
    opset: int = 18,
    constants: Collection[str] = (),
    sizes: str = "static",
) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The model, whose values are named after their slots, and its feeds. `sizes` is static, dynamic or unranked."""
    schema = OPS[op]
    node = onnx.helper.make_node(
        op, _listed(schema.inputs, inputs), _listed(schema.outputs, outputs), "node", domain=DOMAIN, **attributes
    )
    feeds = {name: value for name, value in inputs.items() if name not in constants}
    declared = {
        name: (value.dtype, {"static": value.shape, "dynamic": [None] * value.ndim, "unranked": None}[sizes])
        for name, value in feeds.items()
    }
    stored = [onnx.numpy_helper.from_array(value, name) for name, value in inputs.items() if name in constants]
    model = make_model([node], declared, filter(None, node.output), opset, stored)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = element_type(inputs[node.input[0]].dtype)
    return model, feeds
