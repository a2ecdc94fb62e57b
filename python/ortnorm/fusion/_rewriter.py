"""The passes over a model, in order: norms, then the Pow and Shape nodes that they left."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import onnx_ir as ir

from ortnorm._errors import ModelError
from ortnorm._report import Fused, Report, Skipped
from ortnorm.dims._analysis import standard_opset
from ortnorm.dims._limits import check_limits, subgraphs
from ortnorm.fusion import _functions, _hazards, _policy, _pow, _spelled
from ortnorm.fusion._core import Core
from ortnorm.fusion._editor import Editor, Replacement
from ortnorm.fusion._emit import emit
from ortnorm.fusion._nodes import READERS
from ortnorm.fusion._plan import plan
from ortnorm.fusion._view import RefusalError, View, is_used, operand

Progress = Callable[[int, int], None]
Accept = Callable[[str, ir.DataType], bool]

_MIN_OPSET = 7
_PROGRESS_STRIDE = 256


def fuse(model: ir.Model, *, progress: Progress | None = None, accept: Accept | None = None) -> Report:
    """Rewrites `model` in place. Raises ModelError, before any change, for a model past the limits.

    `progress` receives (nodes done, nodes in all) now and then. `accept` receives the type of one of our ops and the
    element type of its data, and says whether that op may be used.
    """
    check_limits(model)
    if 0 < (opset := standard_opset(model)) < _MIN_OPSET:
        return Report(warnings=[f"nothing is fused in a model of opset {opset}; the oldest supported is {_MIN_OPSET}"])
    chosen, refused = _functions.select(model)
    report = None
    if chosen:
        # Inlining is a change too, so it is made only if a trial shows that something then fuses.
        trial = model.clone()
        _functions.inline(trial, chosen)
        report = _Rewriter(trial, accept).run(None)
        if report.changed:
            _functions.inline(model, chosen)
    if report is None or report.changed:
        report = _Rewriter(model, accept).run(progress)
    for function, reason in refused:
        report.skipped.append(Skipped(function.name, function.name, f"the function cannot be inlined: {reason}"))
    return report


def scan(model: ir.Model) -> Report:
    """Changes nothing, and fills only the report's warnings and disabled optimizers."""
    check_limits(model)
    chosen, _ = _functions.select(model)
    if chosen:
        model = model.clone()
        _functions.inline(model, chosen)
    view, report = View(model), Report()
    _warn(report, [hazard for node, _ in _walk(model.graph) if (hazard := _hazards.find(view, node))], set())
    return report


def _warn(report: Report, hazards: list[_hazards.Hazard], removed: set[ir.Node]) -> None:
    for hazard in hazards:
        if hazard.node in removed:
            report.warnings.append(f"{hazard.warning}. The optimized model is safe from that.")
        else:
            report.warnings.append(f"{hazard.warning}. ortnorm.InferenceSession turns that fusion off.")
            report.disabled_optimizers += [name for name in hazard.optimizers if name not in report.disabled_optimizers]


def _walk(graph: ir.Graph, scope: str = "") -> Iterator[tuple[ir.Node, str]]:
    for node in graph:
        yield node, scope
        for name, body in subgraphs(node):
            yield from _walk(body, f"{scope}/{node.name or node.op_type}.{name}".removeprefix("/"))


def _sort(model: ir.Model) -> None:
    """onnxruntime takes nodes in any order; everything here needs producers first."""
    seen: set[ir.Node | None] = {None}
    for node, _ in _walk(model.graph):
        if not all(value is None or value.producer() in seen for value in node.inputs):
            try:
                model.graph.sort()
            except ValueError:
                raise ModelError("the graph has a cycle") from None
            return
        seen.add(node)


class _Rewriter:
    def __init__(self, model: ir.Model, accept: Accept | None) -> None:
        _sort(model)
        self._model = model
        self._accept = accept
        self._view = View(model)
        self._editor = Editor(model, self._view)
        self._report = Report()
        self._unnameable = _hazards.unnameable_sizes(self._view, model.graph)

    def run(self, progress: Progress | None) -> Report:
        view, removed = self._view, self._editor.removed
        nodes = list(_walk(self._model.graph))
        hazards = [hazard for node, _ in nodes if (hazard := _hazards.find(view, node))]
        for index, (node, scope) in enumerate(nodes):
            if progress is not None and index % _PROGRESS_STRIDE == 0:
                progress(index, len(nodes))
            if node in removed:
                continue
            if view.op(node) in READERS:
                self._fuse_node(node, scope)
            elif _spelled.is_root(view, node):
                self._fuse_spelled(node, scope)
        for node, scope in nodes:
            if node not in removed and view.op(node) == "Pow":
                self._replace_pow(node, scope)
            elif node not in removed and view.op(node) == "Shape":
                self._fold_shape(node)
        self._editor.finish()
        _warn(self._report, hazards, removed)
        if progress is not None:
            progress(len(nodes), len(nodes))
        return self._report

    def _accepts(self, op: str, value: ir.Value) -> bool:
        dtype = self._view.dtype(value)
        return self._accept is None or (dtype is not None and self._accept(op, dtype))

    def _can_name(self, *values: ir.Value) -> bool:
        return all(self._unnameable.isdisjoint(self._view.strict.shape(value) or ()) for value in values)

    def _skip(self, node: ir.Node, refusal: RefusalError, scope: str) -> None:
        self._report.skipped.append(Skipped(node.op_type, node.outputs[0].name or "", str(refusal), scope))

    def _fuse_node(self, node: ir.Node, scope: str) -> None:
        try:
            self._fuse(READERS[self._view.op(node)](self._view, node), scope)
        except RefusalError as refusal:
            self._skip(node, refusal, scope)

    def _fuse_spelled(self, root: ir.Node, scope: str) -> None:
        count = len(self._report.fused)
        refusals, recognised = [], False
        for found in _spelled.recognise(self._view, root):
            if isinstance(found, RefusalError):
                refusals.append(found)
                continue
            try:
                self._fuse(found, scope)
            except RefusalError as refusal:
                refusals.insert(0, refusal)
                recognised = True
        if len(self._report.fused) == count and (recognised or _spelled.looks_like_norm(self._view, root)):
            reason = refusals[0] if refusals else _spelled.explain(self._view, root)
            if reason is not None:
                self._skip(root, reason, scope)

    def _fuse(self, core: Core, scope: str) -> None:
        view, editor = self._view, self._editor
        if not core.y.name:
            raise RefusalError("its result has no name")
        chosen = plan(view, core, lambda v: not core.outputs or editor.hoistable([v], core.node) is not None)
        _policy.check_worthwhile(view, chosen)
        if not self._can_name(chosen.x, chosen.y):
            raise RefusalError("a Slice of opset 10 cuts one of its dynamic sizes, which onnxruntime infers wrongly")
        if not self._accepts(chosen.form.op, chosen.x if view.dtype(chosen.x) else core.y):
            raise RefusalError(f"the execution provider has no kernel for our {chosen.form.op} of this type")
        count = len(editor.removed)
        node, absorbed = emit(view, editor, chosen, lambda op: self._accepts(op, chosen.x))
        replaced = len(editor.removed) - count - ("concat" in absorbed or ("skip" in absorbed and not core.is_pinned))
        name = node.outputs[0].name or ""
        self._report.fused.append(Fused(node.op_type, name, core.source, absorbed, replaced, scope))

    def _replace_pow(self, node: ir.Node, scope: str) -> None:
        result = node.outputs[0]
        is_allowed = is_used(result) and self._accepts("Pow", result) and self._can_name(result)
        if is_allowed and _pow.should_replace(self._view, node):
            new = Replacement("Pow", {"X": operand(node, 0), "Y": operand(node, 1)}, {"Z": result})
            self._editor.replace(new, node, heir_of=node)
            self._report.fused.append(Fused("Pow", result.name or "", "Pow", scope=scope))

    def _fold_shape(self, node: ir.Node) -> None:
        """onnxruntime folds a Shape only if every size is static, even those outside its slice."""
        strict = self._view.strict
        shape, entries = strict.shape(operand(node)), strict[node.outputs[0]].entries
        if shape is None or entries is None or all(isinstance(size, int) for size in shape):
            return
        sizes = [None if entry is None else strict.symbols.resolve(entry) for entry in entries]
        if is_used(node.outputs[0]) and all(isinstance(size, int) for size in sizes):
            self._editor.fold(node, np.array(sizes, np.int64))
            self._report.folded_shapes += 1
