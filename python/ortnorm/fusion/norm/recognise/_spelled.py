"""Recognises norms that are spelled out in primitives, starting from their root."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from ortnorm._graph import POW, PRIMITIVES, attribute
from ortnorm.dims import pad
from ortnorm.fusion.common import CASTS, MAX_STEPS, RESHAPES, RefusalError, View, either_order, operand, scalar
from ortnorm.fusion.norm.classify import Attributes, Core, Parameter, broadcast_parameter, forms, runs
from ortnorm.fusion.norm.recognise import _read_statistic
from ortnorm.fusion.norm.recognise._read_statistic import REDUCTIONS
from ortnorm.fusion.norm.recognise._statistic import Moment, Statistic, as_attribute

SOURCE = "primitives"
_CARRIERS = (*CASTS, *RESHAPES, "Expand", "Transpose", "Reciprocal", "Pow", "Mul", "Div", "Add", "Max", "Min", "Clip")
_LENGTHS = ("ReduceL1", "ReduceL2")
_BOUNDS = ("starts", "ends", "axes")
_MAX_DISTANCE = 8  # Nodes from the root to the product with the data: an inverse, a scale, casts and reshapes.


def is_root(view: View, node: ir.Node) -> bool:
    op = view.op(node)
    return op in ("Sqrt", *_LENGTHS) or (op == "Pow" and scalar(view, operand(node, 1), operand(node)) in (0.5, -0.5))


def looks_like_norm(view: View, root: ir.Node) -> bool:
    """Whether a root is taken shortly after a reduction of something that varies."""
    nodes = [root]
    for node in nodes:
        if view.op(node) in (*REDUCTIONS, *_LENGTHS):
            return not view.is_constant(node.outputs[0])
        if len(nodes) < MAX_STEPS and view.op(node) != "Shape":
            nodes += [p for value in node.inputs if value and (p := value.producer()) and p not in nodes]
    return False


def explain_root(view: View, root: ir.Node) -> RefusalError | None:
    """Why a root that no Mul or Div takes up is no norm. None if it is just a deviation, used for something else."""
    is_quantized = any(view.op(node) == "QuantizeLinear" for node in view.readers(root.outputs[0])[:MAX_STEPS])
    return RefusalError("it lies in a quantized region") if is_quantized else None


def recognise_spelled(view: View, root: ir.Node) -> Iterator[Core | RefusalError]:
    """Each norm that divides by `root`, and why other products with it are none. The graph may change meanwhile."""
    carried = {root.outputs[0]}
    pending = [(root.outputs[0], 0)]
    for value, distance in pending:
        for node in view.readers(value)[:MAX_STEPS]:
            op, output = view.op(node), node.outputs[0] if node.outputs else None
            if op not in _CARRIERS or output is None or output in carried or value not in node.inputs:
                continue
            if op in ("Mul", "Div"):
                try:
                    core = match_spelled(view, node, carried)
                except RefusalError as refusal:
                    yield refusal
                else:
                    yield core
                    continue
            if distance < _MAX_DISTANCE and len(carried) < MAX_STEPS:
                carried.add(output)
                pending.append((output, distance + 1))


def match_spelled(view: View, node: ir.Node, carried: set[ir.Value]) -> Core:
    """Reads a Mul or Div as data * scale / deviation. `carried` holds the values that contain the deviation."""
    divisor, power, factors = _factors(view, node, carried)
    try:
        statistic = _read_statistic.read(view, divisor)
    except RefusalError:
        if (core := _with_given_statistics(view, node, divisor, power, factors)) is None:
            raise
        return core
    if statistic.power * power != -0.5:
        raise RefusalError("the data is multiplied by its deviation, or divided by another power of it")
    measured = statistic
    for data, scale in _data_and_scale(view, factors):
        statistic = _as_statistic_of(view, measured, data)
        attributes: Attributes = {**statistic.deviation()}
        x, y, bias, types = data, node.outputs[0], None, statistic.types
        centred = _read_statistic.read_centred(view, data, statistic.groups)
        if statistic.moment == Moment.VARIANCE and centred and view.origin(centred.x) is statistic.subject:
            x, types = centred.x, types | centred.types
        elif view.origin(data) is not statistic.subject:
            continue
        elif statistic.moment == Moment.VARIANCE and (late := _late_centring(view, node, data, statistic)):
            y, bias, mean = late
            types |= mean.types
        elif statistic.moment == Moment.VARIANCE:
            attributes["statistic"] = "uncentered"
        frame = view.frame(x)
        if not statistic.lines_up_with(frame):
            raise RefusalError("the statistics are not proved to broadcast back over the axes they were taken on")
        terms = ((scale, True), (bias, False))
        parameters = [broadcast_parameter(view, value, kind, frame) for value, kind in terms if value is not None]
        core = Core(node, SOURCE, "layer", x, y, frame, statistic.groups, attributes, types, parameters)
        core.spelling = POW if statistic.squares_by_pow else PRIMITIVES
        if "statistic" not in attributes and (data_itself := _before_pivot(view, x, statistic.groups)) is not None:
            core.x, core.spelling = data_itself, None
        if attributes.keys() == {"epsilon", "statistic"} and statistic.moment == Moment.MEAN_SQUARE:
            rms = replace(core, family="rms", attributes={"epsilon": attributes["epsilon"]})
            return rms if forms(rms, frame, statistic.groups) else core
        return core
    raise RefusalError("what is divided is not the tensor whose statistics were taken, centred on the same axes")


def _as_statistic_of(view: View, statistic: Statistic, data: ir.Value) -> Statistic:
    """In the layout of `data`, which may be centred."""
    difference = view.made_by(view.upstream(data, reshapes=False, rounding=True)[-1], "Sub")
    centred = statistic.seen_from(view, operand(difference)) if difference else None
    return statistic.seen_from(view, data) or centred or statistic


def _before_pivot(view: View, shifted: ir.Value, groups: runs.Runs) -> ir.Value | None:
    """The x of x - pivot, where the pivot is picked from the ends of each set of x, as in our own function bodies.

    Centring takes out whatever is constant within a set.
    """
    node = view.made_by(shifted, "Sub")
    if node is None or not view.same_shape(x := operand(node), shifted):
        return None
    values = [operand(node, 1)]
    for value in values:
        if (pick := view.made_by(value, "Min", "Max", "Sub")) is not None and len(values) < MAX_STEPS:
            values += [source for source in pick.inputs if source is not None and source not in values]
        elif (axes := _ends_taken(view, value, x)) is None or runs.pooled_over(view.frame(x), axes) != groups:
            return None
    return x


def _ends_taken(view: View, value: ir.Value, x: ir.Value) -> list[int] | None:
    """The axes along which `value` is the first or the last element of x."""
    node = view.made_by(value, "Slice")
    if node is None or operand(node) is not x or len(node.inputs) not in (1, 4):
        return None
    starts, ends, axes = [view.entries(v) for v in node.inputs[1:] if v] or [attribute(node, n) for n in _BOUNDS]
    if not (starts and ends and axes) or not all(isinstance(axis, int) and axis >= 0 for axis in axes):
        return None
    is_end = set(zip(starts, ends, strict=False)) <= {(0, 1), (-1, 2**63 - 1)} and len(starts) == len(ends) == len(axes)
    return [axis for axis in axes if isinstance(axis, int)] if is_end else None


def _factors(view: View, node: ir.Node, carried: set[ir.Value]) -> tuple[ir.Value, int, list[ir.Value]]:
    """Splits a product into the factor that holds the root, that factor's power, and the others."""
    power, factors = 1, []
    for _ in range(2):
        index = 1 if operand(node, 1) in carried else 0
        divisor, other = operand(node, index), operand(node, 1 - index)
        if other in carried or (node.op_type == "Div" and index == 0) or power < 0:
            raise RefusalError("the deviation is part of a quotient that is not a norm")
        power = -1 if node.op_type == "Div" else 1
        factors.append(other)
        inner = view.made_by(divisor, "Mul", "Div")
        a, b = (operand(inner, 0), operand(inner, 1)) if inner else (divisor, divisor)
        if (
            inner is None
            or _read_statistic.number(view, a, b) is not None
            or _read_statistic.number(view, b, a) is not None
        ):
            return divisor, power, factors
        node = inner
    raise RefusalError("the deviation is multiplied by more than the data and one scale")


def _data_and_scale(view: View, factors: list[ir.Value]) -> Iterator[tuple[ir.Value, ir.Value | None]]:
    if len(factors) == 2:
        yield factors[0], factors[1]
        yield factors[1], factors[0]
        return
    yield factors[0], None
    if inner := view.made_by(factors[0], "Mul"):
        yield from either_order(inner)


def _terms(view: View, value: ir.Value, sign: int, depth: int = 3) -> list[tuple[ir.Value, int]]:
    """A sum as signed terms. Constants stay whole."""
    node = view.made_by(value, "Add", "Sub", "Neg") if depth and not view.is_constant(value) else None
    if node is None:
        return [(value, sign)]
    signs = {"Add": (1, 1), "Sub": (1, -1), "Neg": (-1,)}[node.op_type]
    return [term for i, s in enumerate(signs) for term in _terms(view, operand(node, i), sign * s, depth - 1)]


def _late_centring(
    view: View, node: ir.Node, x: ir.Value, variance: Statistic
) -> tuple[ir.Value, ir.Value | None, Statistic] | None:
    """TensorFlow's x * k + (bias - mean * k), where `node` is x * k. Gives the result, the bias and the mean."""
    scaled, total = node.outputs[0], view.sole_reader(node.outputs[0])
    k = next((b for a, b in either_order(node) if a is x), None)
    if total is not None and view.op(total) in ("Add", "Sub"):
        for first, rest in either_order(total):
            terms = _terms(view, rest, -1 if total.op_type == "Sub" else 1) if first is scaled else []
            for index, (term, sign) in enumerate(terms if len(terms) <= 2 else ()):
                bias, bias_sign = terms[1 - index] if len(terms) == 2 else (None, 1)
                inner = view.made_by(term, node.op_type)
                for signed_mean, factor in either_order(inner) if inner and bias_sign == 1 else ():
                    negation = view.made_by(signed_mean, "Neg")
                    value = operand(negation) if negation else signed_mean
                    mean = _read_statistic.read_mean(view, value, x, variance.groups)
                    if mean and factor is k and sign == (1 if negation else -1):
                        return total.outputs[0], bias, mean
    return None


def _with_given_statistics(
    view: View, node: ir.Node, divisor: ir.Value, power: int, factors: list[ir.Value]
) -> Core | None:
    """(x - mean) / sqrt(var + epsilon) with a stored mean and variance for each channel: an inference batch norm."""
    shape = view.shape(divisor)
    root = view.origin(divisor)
    inverse = view.made_by(root, "Reciprocal", "Div")
    if inverse is not None and (inverse.op_type == "Reciprocal" or scalar(view, operand(inverse)) == 1):
        root, power = view.origin(operand(inverse, len(inverse.inputs) - 1)), -power
    sqrt = view.made_by(root, "Sqrt")
    total = view.made_by(operand(sqrt), "Add") if sqrt and power == -1 and view.is_constant(divisor) else None
    for var, number in either_order(total) if total else ():
        epsilon = scalar(view, number)
        for data, scale in _data_and_scale(view, factors) if epsilon is not None and epsilon >= 0 else ():
            difference = view.made_by(data, "Sub")
            if difference is None or shape is None or epsilon is None:
                continue
            x, mean = operand(difference, 0), operand(difference, 1)
            frame, dims = view.shape(x), view.shape(mean)
            if frame is None or dims is None or max(len(shape), len(dims)) > len(frame):
                continue
            dims = pad(dims, len(frame))
            varying = [axis for axis, size in enumerate(dims) if size != 1]
            fits = len(varying) == 1 and dims == pad(shape, len(frame)) and dims[varying[0]] == frame[varying[0]]
            if not (fits and view.is_constant(mean) and view.dtype(mean) == view.dtype(var)):
                continue
            flat = (dims[varying[0]],)
            return Core(
                node,
                SOURCE,
                "batch",
                x,
                node.outputs[0],
                frame,
                runs.pooled_over(frame, set(range(len(frame))) - set(varying)),
                {"epsilon": as_attribute("epsilon", epsilon)},
                frozenset((view.dtype(data), view.dtype(var))),
                [] if scale is None else [broadcast_parameter(view, scale, True, frame)],
                inputs={"mean": Parameter(mean, False, flat), "var": Parameter(var, False, flat)},
                spelling=PRIMITIVES,
            )
    return None
