"""What the passes over one model share."""

from __future__ import annotations

from dataclasses import dataclass, field

import onnx_ir as ir

from ortnorm._ops import CONVOLUTION_OPS
from ortnorm._report import Fused, Report, Skipped
from ortnorm.fusion.common._editor import Editor
from ortnorm.fusion.common._view import View


@dataclass
class Rewrite:
    """The report's entries are kept by node, since a later pass may take a node that an earlier one made or left."""

    view: View
    editor: Editor
    for_gpu: bool = False
    exact: set[ir.Node] | None = None
    """If fast precision is asked for, the nodes that will not be given it."""
    fused: dict[ir.Node, Fused] = field(default_factory=dict)
    skipped: dict[ir.Node, Skipped] = field(default_factory=dict)
    skipped_convolutions: dict[ir.Node, Skipped] = field(default_factory=dict)
    skipped_matmuls: dict[ir.Node, Skipped] = field(default_factory=dict)
    undecided: dict[ir.Node, Skipped] = field(default_factory=dict)
    """The norms that are better left if the convolutions around them are, each with its entry for that case."""
    new_norms: set[ir.Node] = field(default_factory=set)
    folded_shapes: int = 0

    def is_fast(self, node: ir.Node) -> bool:
        return self.exact is not None and node not in self.exact

    def is_convolved(self, value: ir.Value) -> bool:
        """Whether it is the result of one of our new convolutions."""
        node = value.producer()
        return node is not None and node in self.fused and node.op_type in CONVOLUTION_OPS and value is node.outputs[0]

    def report(self) -> Report:
        return Report(
            list(self.fused.values()),
            list(self.skipped.values()),
            folded_shapes=self.folded_shapes,
            skipped_convolutions=list(self.skipped_convolutions.values()),
            skipped_matmuls=list(self.skipped_matmuls.values()),
        )
