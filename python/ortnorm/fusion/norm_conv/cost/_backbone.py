"""How a backbone for images shrinks its planes, from which their dynamic sizes are guessed."""

from __future__ import annotations

import math
from collections.abc import Mapping

import onnx_ir as ir

from ortnorm.fusion.common import View, evaluate, optional_operand
from ortnorm.fusion.norm_conv.cost._times import Layer

_IMAGE_CHANNELS = 3  # A network that reads more may be working on latents, whose sides are shorter than an image's.
_LEAST_SHRINKAGE = 8
_MOST_SHRINKAGE = 1 << 10


def shrinkages(view: View, layers: Mapping[ir.Node, Layer]) -> dict[ir.Node, float]:
    """`Layer.shrinkage` of the layers in a backbone. That starts with the first convolution, and is in its graph."""
    first = next(node for node, layer in layers.items() if layer.state != "pool")
    if len(layers[first].kernel) != 2 or (layers[first].channels or math.inf) > _IMAGE_CHANNELS:
        return {}
    found: dict[ir.Node | None, float] = {}
    for node in first.graph or ():
        sources = [found[value.producer()] for value in node.inputs if value and value.producer() in found]
        shape = view.shape(node.outputs[0]) if node.outputs else None
        is_map = shape is None or (len(shape) == 4 and shape[2:] != (1, 1))
        if node is first or (sources and is_map):
            shrinkage = min(sources, default=1) * _factor(view, node, layers.get(node))
            found[node] = min(max(shrinkage, 1 / _MOST_SHRINKAGE), _MOST_SHRINKAGE)
    is_backbone = max(found.values()) >= _LEAST_SHRINKAGE
    return {node: found[node] for node in layers if node in found and is_backbone}


def _factor(view: View, node: ir.Node, layer: Layer | None) -> float:
    """By which a node shortens a side. A Resize whose scales are not constant is taken to double it."""
    if view.op(node) in ("Resize", "Upsample"):
        scales = optional_operand(node, 1 if view.opset < 11 else 2)
        array = None if scales is None else evaluate(view, scales)
        return 1 / float(array.flat[-1]) if array is not None and array.size and array.flat[-1] > 0 else 0.5
    factor = math.sqrt(max(math.prod(layer.strides[:2]), 1)) if layer else 1
    return 1 / factor if layer and layer.transposed else factor
