"""Decides which convolutions become ours. It sees plain descriptions, and nothing of the graph.

Our kernel reads and writes plain NCHW. onnxruntime runs 2-D float32 convolutions, and some ops between them, in a
blocked layout, and reorders a tensor wherever it passes from one layout to the other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

_WINOGRAD_KERNELS = ((3,), (5,), (7,), (3, 3), (1, 3, 3), (3, 3, 3))


@dataclass(eq=False)
class Layer:
    """One convolution of the model. None stands for a size that is dynamic or unknown."""

    state: Literal["candidate", "ours", "theirs"]
    """`ours` is one of our nodes already, and `theirs` cannot become one."""
    channels: int | None
    filters: int | None
    kernel: tuple[int | None, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int
    transposed: bool
    float16: bool
    batch: int | None
    sizes: tuple[int | None, ...]
    """The spatial sizes of its result."""
    before: tuple[str, ...] = ()
    """What a candidate would absorb on its input side: concat, norm, an activation's name, upsample, pad."""
    after: tuple[str, ...] = ()
    """And on its output side: batch_norm, scale, bias, embedding, residual, skip, an activation's name."""
    producers: list[Link] = field(default_factory=list)
    """The nearest convolutions whose results reach its data."""
    consumers: list[Link] = field(default_factory=list)
    """The nearest convolutions that its result reaches."""
    plain_input: bool = False
    """Whether some of its data is in the plain layout whoever runs the convolutions."""
    plain_output: bool = False
    """Whether something needs its result in the plain layout whoever runs the convolutions."""


class Link(NamedTuple):
    layer: Layer
    blocked: bool
    """Whether onnxruntime can keep every op on the way in its blocked layout. If not, a norm, a Pad or an activation
    on the way takes the tensor out of it."""


def choose(layers: Sequence[Layer]) -> dict[Layer, str]:
    """The reason for each candidate that is left to onnxruntime. `layers` is in graph order."""
    ours = {layer for layer in layers if layer.state == "ours" or (layer.state == "candidate" and _is_winograd(layer))}
    others = [layer for layer in layers if layer.state == "candidate" and layer not in ours]
    for layer in (*others, *reversed(others)):  # A choice bears on the neighbours to both sides.
        if _reason_to_leave(layer, ours) is None:
            ours.add(layer)
    return {layer: _reason_to_leave(layer, ours) or _FEW_LINKS for layer in others if layer not in ours}


_FEW_LINKS = "onnxruntime is as fast at this kernel, and few of its neighbours are ours"


def _is_winograd(layer: Layer) -> bool:
    return layer.kernel in _WINOGRAD_KERNELS and not layer.transposed and {*layer.strides, *layer.dilations} == {1}


def _reason_to_leave(layer: Layer, ours: set[Layer]) -> str | None:
    """For a kernel at which we gain little, so that the reorders decide."""
    links = [*layer.producers, *layer.consumers]
    if any(link.blocked and link.layer.groups > 1 for link in links):
        return "it shares onnxruntime's blocked layout with a grouped convolution"
    count = sum(link.layer in ours for link in links)
    return None if count and 2 * count >= len(links) else _FEW_LINKS
