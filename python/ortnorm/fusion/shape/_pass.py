"""Folds the Shape nodes whose slice is static. onnxruntime folds one only if every size is, even outside the slice."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ortnorm.fusion.common import Rewrite, is_used, operand


def fold_shape(rewrite: Rewrite, node: ir.Node) -> None:
    strict = rewrite.view.strict
    shape, entries = strict.shape(operand(node)), strict[node.outputs[0]].entries
    if shape is None or entries is None or all(isinstance(size, int) for size in shape):
        return
    sizes = [None if entry is None else strict.symbols.resolve(entry) for entry in entries]
    if is_used(node.outputs[0]) and all(isinstance(size, int) for size in sizes):
        rewrite.editor.fold(node, np.array(sizes, np.int64))
        rewrite.folded_shapes += 1
