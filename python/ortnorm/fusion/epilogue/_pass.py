"""Widens our norms by the neighbours that the convolutions have left, and takes slow steps that have no norm."""

from __future__ import annotations

from dataclasses import replace

import onnx_ir as ir

from ortnorm._graph import PRIMITIVES, Origin, attribute, walk
from ortnorm._ops import DOMAIN, OPS
from ortnorm._report import Fused
from ortnorm.dims import pad, product
from ortnorm.fusion.common import (
    GENERALIZABLE,
    MAX_KERNEL_RANK,
    MAX_STEPS,
    Replacement,
    Rewrite,
    View,
    activation_before,
    broadcasts_to,
    either_order,
    generalized,
    is_used,
    operand,
    read_slots,
    use_count,
)
from ortnorm.fusion.epilogue._epilogue import Epilogue, begin, extend
from ortnorm.fusion.epilogue._openings import find_opening, fits, only_reader
from ortnorm.fusion.epilogue._quantized import quantized

_EPILOGUE = frozenset((*OPS["Activation"].inputs[1:], *OPS["Activation"].attributes))
_STARTS = frozenset(("PRelu", "Sin", "Split", "Slice", "Softplus", "Mish", "Mul"))
_MIN_ELEMENTS = 4096  # A round figure: on fewer, any kernel takes microseconds.


def fuse_epilogues(rewrite: Rewrite, graph: ir.Graph, *, alone: bool) -> None:
    """With `alone`, also where there is no norm."""
    removed = rewrite.editor.removed
    nodes = [(node, scope) for node, scope in walk(graph) if node not in removed]
    for node, scope in nodes:
        if node.domain == DOMAIN and node.op_type in GENERALIZABLE and node not in removed:
            _widen(rewrite, node, scope)
    for node, scope in nodes if alone else ():
        if node.op_type in _STARTS and node not in removed and rewrite.view.op(node):
            _take_alone(rewrite, node, scope)


def _as_general(view: View, node: ir.Node) -> Replacement | None:
    slots = read_slots(view, node)
    if slots is None or "Y" not in slots.outputs or slots.outputs.keys() - {"Y", "Sum"}:
        return None
    inputs = {**slots.inputs, "X": slots.data[0]}
    if view.dtype(inputs["X"]) is None or view.dtype(inputs["X"]) != view.dtype(slots.outputs["Y"]):
        return None
    if attribute(node, "training_mode", 0):
        del inputs["mean"], inputs["var"]
    attributes = generalized(node.op_type, {name: attribute(node, name) for name in node.attributes})
    return Replacement("GeneralNorm", inputs, slots.outputs, attributes)


def _widen(rewrite: Rewrite, node: ir.Node, scope: str) -> None:
    view, editor = rewrite.view, rewrite.editor
    norm = _as_general(view, node)
    if norm is None:
        return
    before, head, absorbed = node, [], []
    if (new := quantized(view, editor, norm, node)) is not None:
        before, head, absorbed = new.outputs["Y"].producer() or node, ["dequantize"], ["quantize"]
    else:
        new = _with_head(view, norm) or norm
        head = ["prelu"] * (new is not norm)
        epilogue = _epilogue_of(rewrite, node, norm)
        if epilogue is not None and epilogue.y.name and editor.can_name(epilogue.y, *epilogue.inputs.values()):
            before = node if "Sum" in norm.outputs else epilogue.y.producer() or node
            for use in norm.outputs["Y"].uses():
                if view.is_passive(*use):
                    use.node.replace_input_with(use.idx, new.inputs["X"])
            inputs, absorbed = new.inputs | _operands(rewrite, epilogue, before), epilogue.absorbed
            new = Replacement(
                new.op, inputs, {**new.outputs, "Y": epilogue.y}, {**new.attributes, **epilogue.attributes}
            )
    if new is norm:
        return
    count = len(editor.removed)
    wider = editor.replace(new, before, heir_of=node)
    entry = rewrite.fused.pop(node, Fused(node.op_type, "", node.op_type, scope=scope))
    rewrite.fused[wider] = replace(
        entry,
        op=wider.op_type,
        name=wider.outputs[0].name or "",
        absorbed=(*head, *entry.absorbed, *absorbed),
        replaced=entry.replaced + len(editor.removed) - count - 1,
    )


def _with_head(view: View, norm: Replacement) -> Replacement | None:
    """With the PRelu before it."""
    x = norm.inputs["X"]
    prelu = view.made_by(x, "PRelu") if only_reader(view, x, *(f"{DOMAIN}.{op}" for op in GENERALIZABLE)) else None
    if prelu is None or "Sum" in norm.outputs or "input_activation" in norm.attributes:
        return None
    if not norm.inputs.keys().isdisjoint(("skip", "skip_bias", "input_slope")):
        return None
    if not broadcasts_to(view.strict.shape(operand(prelu, 1)), view.strict.shape(operand(prelu))):
        return None
    return replace(norm, inputs={**norm.inputs, "X": operand(prelu), "input_slope": operand(prelu, 1)})


def _epilogue_of(rewrite: Rewrite, node: ir.Node, norm: Replacement) -> Epilogue | None:
    view, y = rewrite.view, norm.outputs["Y"]
    if y.is_graph_output() or use_count(y) > MAX_STEPS or not _EPILOGUE.isdisjoint((*norm.inputs, *norm.attributes)):
        return None
    readers = view.readers(y)
    is_measured = len(readers) != use_count(y)
    if (is_measured and not view.same_shape(norm.inputs["X"], y)) or any(r.graph is not node.graph for r in readers):
        return None

    def is_ready(value: ir.Value) -> bool:
        """Whoever reads Sum may come before the epilogue's end, so such a node stays where it is."""
        return "Sum" not in norm.outputs or rewrite.editor.hoistable([value], node) is not None

    epilogue = Epilogue(y)
    for step in filter(None, (find_opening(view, y, reader) for reader in readers)):
        if step.readers == {*readers} and all(map(is_ready, filter(None, (*step.inputs.values(), step.divisor)))):
            epilogue = begin(step)
    return epilogue if extend(view, epilogue, is_ready).absorbed else None


def _operands(rewrite: Rewrite, epilogue: Epilogue, before: ir.Node) -> dict[str, ir.Value]:
    """Ready at `before`."""
    for value in filter(None, (*epilogue.inputs.values(), epilogue.divisor)):
        rewrite.editor.hoist([value], before)
        rewrite.view.assume_type(value, rewrite.view.dtype(epilogue.y))
    if epilogue.divisor is None:
        return epilogue.inputs
    return {
        **epilogue.inputs,
        "amplitude": rewrite.editor.derive("Reciprocal", [epilogue.divisor], before, epilogue.divisor),
    }


def _take_alone(rewrite: Rewrite, node: ir.Node, scope: str) -> None:
    view, editor = rewrite.view, rewrite.editor
    found = _gated_sum(rewrite, node) if view.op(node) == "Mul" else _lone_epilogue(view, node)
    if found is None:
        return
    x, epilogue = found
    shape = view.shape(x)
    if shape is None or len(shape) > MAX_KERNEL_RANK or view.is_constant(x):
        return
    size = product(shape)
    if view.dtype(x) not in (ir.DataType.FLOAT, ir.DataType.FLOAT16) or (
        isinstance(size, int) and size < _MIN_ELEMENTS
    ):
        return
    before = epilogue.y.producer()
    if before is None or not (
        epilogue.y.name and is_used(epilogue.y) and editor.can_name(x, epilogue.y, *epilogue.inputs.values())
    ):
        return
    count = len(editor.removed)
    new = Replacement(
        "Activation", {"X": x, **_operands(rewrite, epilogue, before)}, {"Y": epilogue.y}, epilogue.attributes
    )
    ours = editor.replace(new, before, heir_of=node)
    Origin(PRIMITIVES).note(ours.metadata_props)
    name, replaced = ours.outputs[0].name or "", len(editor.removed) - count
    rewrite.fused[ours] = Fused(ours.op_type, name, node.op_type, tuple(epilogue.absorbed), replaced, scope)


def _gated_sum(rewrite: Rewrite, node: ir.Node) -> tuple[ir.Value, Epilogue] | None:
    """Our convolution's result times a gain for each channel, if an Add follows, as after squeeze-and-excitation."""
    view = rewrite.view
    for x, gain in either_order(node):
        shape, own = view.shape(x), view.shape(gain)
        if rewrite.is_convolved(x) and shape and own and fits(view, gain, x) and {*pad(own, len(shape))[2:]} == {1}:
            epilogue = Epilogue(node.outputs[0], {"output_scale": gain}, {}, ["output_scale"])
            return (x, epilogue) if len(extend(view, epilogue, lambda value: True).inputs) > 1 else None
    return None


def _lone_epilogue(view: View, node: ir.Node) -> tuple[ir.Value, Epilogue] | None:
    """The data and the epilogue that `node`, one of `_STARTS`, belongs to."""
    if node.op_type in ("Softplus", "Mish"):
        tanh = only_reader(view, node.outputs[0], "Tanh") if node.op_type == "Softplus" else None
        last = node if tanh is None else only_reader(view, tanh.outputs[0], "Mul")
        mish = None if last is None else activation_before(view, last.outputs[0])
        return mish and (mish.input, Epilogue(mish.output, {}, mish.attributes("output_"), [mish.name]))
    first = view.made_by(operand(node), "Mul") if node.op_type == "Sin" else node
    for x in filter(None, first.inputs[:2] if first else ()):
        if first is not None and use_count(x) <= MAX_STEPS and (step := find_opening(view, x, first)) is not None:
            return x, extend(view, begin(step), lambda value: True)
    return None
