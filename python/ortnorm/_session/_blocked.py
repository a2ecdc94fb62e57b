"""Running BatchNorm in the blocked layout of onnxruntime's convolutions, without a reorder on each side.

That layout is onnxruntime's private affair, so it is used only where a probe shows it to be what we expect, and only in
the graph that a session holds in memory. onnxruntime picks layouts while it loads, so the model is loaded twice.
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from ortnorm._ops import DOMAIN, OPS
from ortnorm._register import config_entry, register
from ortnorm._session import _stock

_NCHWC = "com.microsoft.nchwc"
_MIN_OUTSIDE = 1 << 16  # Bytes. Shape inference reads only the tensors that are inside the file.
_BATCH_NORMS = ("BatchNorm", "ConcatBatchNorm")
_SLOTS = OPS["ConcatBatchNorm"].inputs
_ADDENDS = slice(_SLOTS.index("skip"), _SLOTS.index("skip_bias") + 1)


def applies(model: ir.Model, options: onnxruntime.SessionOptions) -> bool:
    """Whether there may be something to gain, and a first load with options of our own would optimize as theirs do."""
    op_types = {node.op_type for node in model.graph if not node.domain}
    return (
        "Conv" in op_types
        and "DequantizeLinear" not in op_types
        and any(map(_is_plain_batch_norm, model.graph))
        and options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        and not options.optimized_model_filepath
        and config_entry(options, "optimization.disable_specified_optimizers") is None
        and _block_size() is not None
    )


def rewrite(model: str | bytes, disabled_optimizers: Collection[str], folder: Path) -> str | None:
    """The model as onnxruntime optimizes it, less the reorders around our BatchNorms; None if there are none.

    The result is a file in `folder`, with the large weights in another.
    """
    options, path = register(_quiet_options()), folder / "blocked.onnx"
    options.optimized_model_filepath = str(path)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "blocked.data")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_min_size_in_bytes", str(_MIN_OUTSIDE)
    )
    options.add_session_config_entry("session.disable_prepacking", "1")
    if _load(model, options, disabled_optimizers) is None:
        return None  # It may need a library of ops that only the user's options have.
    laid_out = ir.load(path)
    if not _drop_reorders(laid_out.graph, _block_size() or 0):
        return None
    ir.save(laid_out, path)
    return str(path)


def _is_plain_batch_norm(node: ir.Node) -> bool:
    return (
        node.domain == DOMAIN
        and node.op_type in _BATCH_NORMS
        and not any(value is not None for value in node.inputs[_ADDENDS])
        and not node.attributes.get_int("training_mode", 0)
        and not node.attributes.get_int("channels_last", 0)
    )


def _is_reorder(node: ir.Node, op_type: str) -> bool:
    return node.domain == _NCHWC and node.op_type == op_type and not node.attributes.get_int("channels_last", 0)


def _drop_reorders(graph: ir.Graph, block: int) -> bool:
    def source(value: ir.Value | None) -> tuple[ir.Value | None, int]:
        """The blocked tensor that a value was reordered from, if no block of it is padded, and its channels."""
        node = None if value is None else value.producer()
        if node is None or not _is_reorder(node, "ReorderOutput"):
            return None, 0
        channels = node.attributes.get_int("channels", 0)
        return (node.inputs[0] if channels % block == 0 else None), channels

    changed = False
    for node in list(graph):
        if not _is_plain_batch_norm(node):
            continue
        sources = {slot: source(node.inputs[slot]) for slot in (0, *range(_SLOTS.index("more"), len(node.inputs)))}
        if any(blocked is None for blocked, _ in sources.values()):
            continue
        for slot, (blocked, _) in sources.items():
            node.replace_input_with(slot, blocked)
        node.attributes["__block"] = ir.AttrInt64("__block", block)
        for result in node.outputs:
            if result.name:
                _reorder_for_others(graph, node, result, sum(channels for _, channels in sources.values()))
        changed = True
    for node in list(graph):
        if _is_reorder(node, "ReorderOutput") and not node.outputs[0].uses() and not node.outputs[0].is_graph_output():
            graph.remove(node, safe=True)
    return changed


def _reorder_for_others(graph: ir.Graph, node: ir.Node, result: ir.Value, channels: int) -> None:
    """`result` is now blocked: those who want it so take it directly, and the rest through a reorder."""
    plain = ir.Value(name=result.name, type=result.type, shape=result.shape)
    result.replace_all_uses_with(plain, replace_graph_outputs=True)
    result.name = f"{plain.name}/ortnorm.blocked"
    graph.insert_after(node, ir.node("ReorderOutput", [result], {"channels": channels}, domain=_NCHWC, outputs=[plain]))
    for user in plain.consumers():
        if _is_reorder(user, "ReorderInput") and user.graph is graph:
            user.outputs[0].replace_all_uses_with(result)
            graph.remove(user, safe=True)


@functools.cache
def _block_size() -> int | None:
    """The b of a layout [N, C/b, H, W, b], if that is what onnxruntime's reorder writes on this machine."""
    x = np.arange(2 * 32 * 3 * 5, dtype=np.float32).reshape(2, 32, 3, 5)
    declared = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape) for name in "xy"]
    reorder = onnx.helper.make_node("ReorderInput", ["x"], ["y"], domain=_NCHWC)
    graph = onnx.helper.make_graph([reorder], "probe", declared[:1], declared[1:])
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid(_NCHWC, 1)]
    probe = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    if (session := _load(probe.SerializeToString(), _quiet_options(), ())) is None:
        return None
    (y,) = session.run(None, {"x": x})
    matches = (b for b in (4, 8, 16) if np.array_equal(y.ravel(), x.reshape(2, -1, b, 15).swapaxes(2, 3).ravel()))
    return next(matches, None)


def _quiet_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return options


def _load(
    model: str | bytes, options: onnxruntime.SessionOptions, disabled: Collection[str]
) -> onnxruntime.InferenceSession | None:
    """None if onnxruntime refuses the model."""
    try:
        return onnxruntime.InferenceSession(
            model, options, ["CPUExecutionProvider"], disabled_optimizers=set(disabled), enable_fallback=False
        )
    except Exception as error:
        if _stock.is_native(error):
            return None
        raise
