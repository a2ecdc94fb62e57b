"""The passes, each run once: repairs, norms, attention, convolutions and products, epilogues, and single nodes.

Those are Pow, Softmax, pooling, Slice and Shape. Then our convolutions are joined into blocks.
The precision is set last.
"""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from ortnorm._choices import Precision, Settings
from ortnorm._graph import OLDEST_OPSET, check_limits, inline, sort_nodes, standard_opset, walk
from ortnorm._ops import MATMUL_OPS
from ortnorm._report import Report, Skipped
from ortnorm.fusion import _functions
from ortnorm.fusion._precision import before_sizes, set_precision
from ortnorm.fusion._widen import widen
from ortnorm.fusion.attention import fuse_attention
from ortnorm.fusion.block import join_blocks
from ortnorm.fusion.common import Editor, Rewrite, View
from ortnorm.fusion.epilogue import fuse_epilogues
from ortnorm.fusion.matmul import MATMULS, fuse_matmul
from ortnorm.fusion.norm import absorb_producer, decide_norms, find_hazards, fuse_norm, report_hazards, shield_hazards
from ortnorm.fusion.norm_conv import choose_convolutions, drop_unused_sums, fuse_convolution
from ortnorm.fusion.pool import POOLS, replace_pool
from ortnorm.fusion.pow import replace_pow
from ortnorm.fusion.repair import repair
from ortnorm.fusion.shape import drop_whole_slice, fold_shape
from ortnorm.fusion.softmax import replace_softmax

Progress = Callable[[int, int], None]

_PROGRESS_STRIDE = 256  # Nodes between two reports, which come several times a second.


def fuse(
    model: ir.Model,
    *,
    convolutions: bool = True,
    matmuls: bool | None = None,
    for_gpu: bool = False,
    precision: Precision | None = None,
    is_repeat: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Rewrites `model` in place. Raises ModelError, before any change, for a model past the limits.

    With `convolutions`, those are taken too, with pooling and Softmax, into nodes that only the CPU runs.
    With `matmuls`, so are matrix products and attention. By default it follows `convolutions`.
    With `for_gpu`, what onnxruntime fuses further there is left to it.
    A `precision` goes to every node that takes one. Without it old nodes keep theirs, and new ones are in full.
    With `is_repeat`, this rewrite has been made before, and the convolutions that it left stay. The cost model might
    judge them otherwise beside our nodes.
    `progress` receives (nodes done, nodes in all) now and then.
    """
    check_limits(model)
    if 0 < (opset := standard_opset(model)) < OLDEST_OPSET:
        return Report(
            warnings=[f"nothing is fused in a model of opset {opset}; the oldest supported is {OLDEST_OPSET}"]
        )
    matmuls = convolutions if matmuls is None else matmuls
    settings = Settings(convolutions, matmuls, for_gpu, precision)
    chosen, refused = _functions.select(model, convolutions=convolutions, matmuls=matmuls)
    report = None
    if chosen:
        # Inlining is a change too, so it is made only if a trial shows that something then fuses.
        trial = model.clone()
        inline(trial, chosen, everywhere=False)
        report = _run_passes(trial, settings, is_repeat, None)
        if report.changed:
            inline(model, chosen, everywhere=False)
    if report is None or report.changed:
        report = _run_passes(model, settings, is_repeat, progress)
    with_norms = dict(_functions.select(model)[1] if refused else ())
    with_convolutions = dict(_functions.select(model, convolutions=convolutions)[1] if refused else ())
    for function, reason in refused:
        entries = report.skipped_convolutions if function in with_convolutions else report.skipped_matmuls
        entries = report.skipped if function in with_norms else entries
        entries.append(Skipped(function.name, function.name, f"the function cannot be inlined: {reason}"))
    set_precision(model, precision, report)
    return report


def scan(model: ir.Model) -> Report:
    """Changes nothing, and fills only the report's warnings and disabled optimizers."""
    check_limits(model)
    chosen, _ = _functions.select(model)
    if chosen:
        model = model.clone()
        inline(model, chosen, everywhere=False)
    report = Report()
    report_hazards(report, find_hazards(View(model), walk(model.graph)), (), "This session turns that fusion off.")
    return report


def _run_passes(model: ir.Model, settings: Settings, is_repeat: bool, progress: Progress | None) -> Report:
    convolutions, matmuls, for_gpu, precision = settings
    sort_nodes(model)
    repaired = []
    while more := repair(model, view := View(model), for_gpu=for_gpu):
        repaired += more
    rewrite = Rewrite(view, Editor(model, view), for_gpu, before_sizes(model) if precision == "fast" else None)
    removed = rewrite.editor.removed
    nodes = list(walk(model.graph))
    # To judge a Div is to match a norm, so the Divs wait until those that are norms have gone.
    hazards = find_hazards(view, (entry for entry in nodes if entry[0].op_type != "Div"))
    for index, (node, scope) in enumerate(nodes):
        if progress is not None and index % _PROGRESS_STRIDE == 0:
            progress(index, len(nodes))
        if node not in removed:
            fuse_norm(rewrite, node, scope)
    hazards += find_hazards(view, (entry for entry in nodes if entry[0].op_type == "Div" and entry[0] not in removed))
    chosen = choose_convolutions(rewrite, model, is_repeat) if convolutions else {}
    decide_norms(rewrite, chosen)
    for node, scope in nodes if matmuls else ():
        if node not in removed and view.op(node) == "Softmax":
            fuse_attention(rewrite, node, scope)
    # In the graph's order, so an Add between a convolution or a product and a norm goes to the former. That costs it
    # one load as it stores, where the norm would read both tensors in each of its passes.
    for node, scope in list(walk(model.graph)):
        if node in rewrite.new_norms:
            absorb_producer(rewrite, node)
        elif node in chosen:
            fuse_convolution(rewrite, node, scope, chosen)
        elif matmuls and node not in removed and view.op(node) in MATMULS:
            fuse_matmul(rewrite, node, scope)
    if chosen:
        drop_unused_sums(rewrite, model.graph)
    if not for_gpu:  # There an epilogue is a launch of its own.
        fuse_epilogues(rewrite, model.graph, alone=convolutions)
    for node, scope in nodes:
        if node not in removed and view.op(node) == "Pow":
            replace_pow(rewrite, node, scope)
        elif node not in removed and view.op(node) == "Softmax" and convolutions:
            replace_softmax(rewrite, node, scope)
        elif node not in removed and view.op(node) in POOLS and chosen:
            replace_pool(rewrite, node, scope)
        elif node not in removed and view.op(node) == "Slice" and chosen:
            drop_whole_slice(rewrite, node)
        elif node not in removed and view.op(node) == "Shape" and not for_gpu:  # Attention patterns hold them.
            fold_shape(rewrite, node)
    repaired += shield_hazards(rewrite, hazards)
    if chosen or any(node.op_type in MATMUL_OPS for node in rewrite.fused):
        widen(rewrite, model.graph)
    join_blocks(rewrite)
    rewrite.editor.finish()
    report = rewrite.report()
    report.repaired = repaired
    report_hazards(report, hazards, removed, "The optimized model is safe from that.")
    if progress is not None:
        progress(len(nodes), len(nodes))
    return report
