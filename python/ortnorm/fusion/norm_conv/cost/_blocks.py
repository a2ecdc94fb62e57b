"""Which layers' results would stay within an InvertedResidual, as far as the links between layers show."""

from __future__ import annotations

from ortnorm.fusion.block import suits_a_block
from ortnorm.fusion.norm_conv.cost._times import Layer, Link


def block_mates(layer: Layer) -> list[Layer]:
    """The layers that must be ours too, for its result to stay within one node. There are none if it cannot."""
    readers = _layers(layer.consumers)
    if {"residual", "embedding"} & {*layer.after} or not all(map(_can_join, (layer, *readers))):
        return []
    if _is_pointwise(layer) and (layer.filters or 0) > (layer.channels or 0) and not layer.before:
        return readers if len(readers) == 1 and "gain" not in readers[0].before else []
    if not _is_depthwise(layer) or not all(map(_is_pointwise, readers)):
        return []
    gated = [reader for reader in readers if "gain" in reader.before]
    if not gated:
        return readers if len(readers) == 1 else []
    excite = [each for each in _layers(gated[0].producers) if each is not layer]
    gate = [*excite, *(squeeze for each in excite for squeeze in _layers(each.producers))]
    return [*gated, *gate] if len(gate) == 2 and {*readers} <= {gated[0], *gate} else []


def _layers(links: list[Link]) -> list[Layer]:
    return [link.layer for link in links]


def _can_join(layer: Layer) -> bool:
    is_plain = layer.state == "candidate" and {*layer.before} <= {"gain", "pad"} and not layer.transposed
    return is_plain and (_is_pointwise(layer) or _is_depthwise(layer))


def _is_pointwise(layer: Layer) -> bool:
    return {*layer.kernel, *layer.strides, layer.groups} == {1}


def _is_depthwise(layer: Layer) -> bool:
    is_dense = {*layer.dilations} == {1}
    return layer.groups == layer.channels == layer.filters and is_dense and suits_a_block(layer.kernel, layer.strides)
