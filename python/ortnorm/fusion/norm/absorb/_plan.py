"""Chooses the op for a recognised norm, and how much of what follows it goes in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from ortnorm.dims import Shape
from ortnorm.fusion.common import ANY_RANK, FLOATS, MAX_KERNEL_RANK, RefusalError, View, covers
from ortnorm.fusion.norm.absorb import _neighbours
from ortnorm.fusion.norm.absorb._neighbours import Sources, Taken
from ortnorm.fusion.norm.classify import Core, Form, Parameter, forms, runs

# (N * scale + bias) * mod_scale + mod_bias
_SLOTS = ("scale", "bias", "mod_scale", "mod_bias")


@dataclass
class Plan:
    core: Core
    sources: Sources
    steps: Sequence[Taken]
    form: Form
    frame: Shape | None
    x: ir.Value
    slots: dict[str, Parameter]
    """Each parameter's dims are the shape to give it. Without dims it goes in as it is."""
    reshapes: list[ir.Node] = field(default_factory=list)
    """Reshapes that move from after the norm to before it, as no source is proved to have their shape."""

    @property
    def is_general(self) -> bool:
        """Whether it needs GeneralNorm, with the sets of `form`."""
        return not self.core.is_textbook or "axis_count" in self.form.attributes

    @property
    def y(self) -> ir.Value:
        return self.steps[-1].output if self.steps else self.core.y


def make_plan(view: View, core: Core, is_ready: Callable[[ir.Value], bool]) -> Plan:
    """The plan that absorbs most. `is_ready` says whether a value can be an input of the new node."""
    types = core.types | {view.dtype(core.y)}
    if types == {None}:
        raise RefusalError("the element type of the data is unknown")
    if not types - {None} <= set(FLOATS):
        raise RefusalError("it is not computed in floating point")
    if len(core.frame or ()) > MAX_KERNEL_RANK:
        raise RefusalError(f"the data has rank {len(core.frame or ())}; the limit is {MAX_KERNEL_RANK}")
    sources = _neighbours.sources(view, core)
    steps = _neighbours.epilogue(view, core, sources)
    for index, step in enumerate(steps):
        if step.parameter is not None and not is_ready(step.parameter.value):
            del steps[index:]
    while steps:
        try:
            return _attempt(view, core, sources, steps)
        except RefusalError:
            steps.pop()
    return _attempt(view, core, sources, steps)


def _attempt(view: View, core: Core, sources: Sources, steps: list[Taken]) -> Plan:
    """The plan that absorbs exactly `steps`."""
    if _neighbours.open_detour(steps) is not None:
        raise RefusalError("its result is transposed")
    y = steps[-1].output if steps else core.y
    dtype = view.dtype(y)
    # The kernel rounds once. That may drop the graph's roundings only if the result is no finer than they are.
    roundings = core.types.union([view.dtype(core.y)], (view.dtype(step.output) for step in steps)) - {None}
    if not all(covers(rounding, dtype) for rounding in roundings):
        raise RefusalError("part of it is computed in a narrower type than its result")

    frame, groups, parameters = core.frame, core.groups, list(core.parameters)
    for step in steps:
        if step.perm and frame is not None and groups is not None:
            groups = runs.transposed(groups, frame, step.perm)
            parameters = [_transposed(parameter, frame, step.perm) for parameter in parameters]
        parameters += [step.parameter] if step.parameter else []
        frame = step.frame
    candidates = [] if frame is None or groups is None else forms(core, frame, groups)
    own = core.form if not any(step.reshape or (step.perm and not step.is_detour) for step in steps) else None

    reason = "the statistics are over axes that no norm takes"
    for form in [own] if own else sorted(candidates, key=lambda form: _preference(core, form, frame, parameters)):
        try:
            slots = _seat(view, core, form, frame, parameters, dtype)
            scale = slots.get("scale") if form.op == "RMSNorm" else None
            x, reshapes = _choose_input(view, core, sources, steps, None if scale else dtype)
        except RefusalError as refusal:
            reason = str(refusal)
        else:
            return Plan(core, sources, steps, form, frame, x, slots, reshapes)
    raise RefusalError(reason)


def _placed(parameter: Parameter, frame: Shape | None) -> Shape:
    dims = None if parameter.dims is None or frame is None else runs.reframed(parameter.dims, parameter.frame, frame)
    if dims is None:
        raise RefusalError("a scale or bias is not proved to broadcast to the data")
    return dims


def _transposed(parameter: Parameter, frame: Shape, perm: Sequence[int]) -> Parameter:
    dims = _placed(parameter, frame)
    varying = [axis for axis in perm if dims[axis] != 1]
    if varying != sorted(varying):
        raise RefusalError("a scale or bias would have to be transposed")
    return replace(parameter, dims=tuple(dims[axis] for axis in perm), frame=tuple(frame[axis] for axis in perm))


def _preference(core: Core, form: Form, frame: Shape | None, parameters: list[Parameter]) -> int:
    """Several ops may fit. The first choice is the one that the model's author would name."""
    if form.channel is not None:
        return 3 if form.op == "BatchNorm" else 1
    if core.family == "group":
        return 2
    first = parameters[0] if parameters and parameters[0].frame == frame else None
    varying = {axis for axis, size in enumerate((first and first.dims) or ()) if size != 1}
    return 0 if core.form or (len(form.axes) == 1 and varying <= {0, *form.axes}) else 2


def _seat(
    view: View, core: Core, form: Form, frame: Shape | None, parameters: list[Parameter], dtype: ir.DataType | None
) -> dict[str, Parameter]:
    """Gives each parameter the first slot that suits it, in the order of the formula."""
    slots: dict[str, Parameter] = {}
    free = list(_SLOTS)
    varying: set[int] = set()
    for index, parameter in enumerate(parameters):
        required = index < len(core.parameters)
        if view.dtype(parameter.value) not in FLOATS:
            raise RefusalError("a scale or bias is not known to be a float tensor")
        as_given = required and form is core.form
        dims = (parameter.dims or ()) if as_given else _fitted(view, parameter, form, frame)
        axes = {axis for axis, size in enumerate(dims) if size != 1}
        varying |= axes
        if not required and not _is_small(view, parameter, form, frame or (), varying, axes):
            raise RefusalError("a scale or bias is as large as the data")
        while True:
            if not free:
                raise RefusalError("a scale or bias varies along axes that the norm cannot take")
            slot = free.pop(0)
            if slot.endswith("scale") != parameter.multiplies:
                continue
            if slot == "scale" and form.op == "RMSNorm" and view.dtype(parameter.value) != dtype:
                continue  # That slot would set the type of the result.
            if form.channel is not None and slot in _SLOTS[:2] and not required and _is_modulation(view, parameter):
                continue
            shape = None if as_given else _shape_in_slot(slot, dims, form, frame or ())
            if as_given or shape is not None:
                slots[slot] = replace(parameter, dims=shape)
                break

    count = form.attributes.get("num_groups", 1)
    if form is not core.form and frame is not None and form.channel is not None and isinstance(count, int):
        lengths = [frame[form.channel], *(p.dims[0] for s, p in slots.items() if s in _SLOTS[:2] and p.dims)]
        if count > 1 and not any(isinstance(length, int) and length % count == 0 for length in lengths):
            raise RefusalError(f"{count} groups are not proved to divide the channels")
    return slots


def _is_modulation(view: View, parameter: Parameter) -> bool:
    """Whether it is computed in each run and is no vector, so that making it one would take a Reshape in each run."""
    sources = view.upstream(parameter.value)
    is_computed = sources[-1].producer() is not None and not view.is_constant(parameter.value)
    return is_computed and all(len(view.shape(source) or ()) != 1 for source in sources)


def _fitted(view: View, parameter: Parameter, form: Form, frame: Shape | None) -> Shape:
    """The parameter's dims, if it broadcasts to `frame` without enlarging it."""
    dims = _placed(parameter, frame)
    assert frame is not None
    shape = view.shape(parameter.value) or ()
    if frame is ANY_RANK and len(shape) > len(frame) - min(form.axes):
        raise RefusalError("the rank of the data is unknown, and a scale or bias may raise it")
    if sum(not isinstance(size, int) for size in dims) > 1 and dims[len(dims) - len(shape) :] != shape:
        raise RefusalError("a scale or bias of several dynamic sizes would have to be reshaped")
    # A normalized axis that meets a parameter of n > 1 nearly always has size n. If it is 1, the kernel repeats it.
    checked = form.axes or ((form.channel,) if form.op == "GroupNorm" and form.attributes["num_groups"] != 1 else ())
    for axis, (size, wanted) in enumerate(zip(dims, frame, strict=True)):
        if size in (1, wanted) or (isinstance(wanted, int) and wanted != 1 and not isinstance(size, int)):
            continue
        if not (axis in checked and isinstance(size, int) and not isinstance(wanted, int)):
            raise RefusalError("a scale or bias is not proved to broadcast to the data")
    return dims


def _shape_in_slot(slot: str, dims: Shape, form: Form, frame: Shape) -> Shape | None:
    if form.channel is None:
        return dims
    axes = {axis for axis, size in enumerate(dims) if size != 1}
    if slot.startswith("mod"):
        return dims if axes <= {0, form.channel} else None
    # This slot does not broadcast, and either of two dynamic sizes of one name may still be 1.
    length, channels = dims[form.channel], frame[form.channel]
    is_whole = isinstance(length, int) and (length == channels or length != 1)
    return (length,) if axes <= {form.channel} and is_whole else None


def _is_small(view: View, parameter: Parameter, form: Form, frame: Shape, joint: set[int], own: set[int]) -> bool:
    """Kernels fold all parameters into one table, which pays only if many rows of the data share it."""
    long_axes = {axis for axis, size in enumerate(frame) if size != 1}
    if joint <= {*form.axes, form.channel}:
        return view.is_constant(parameter.value) or own < long_axes or len(own) <= 1
    return frame is not ANY_RANK and bool(long_axes - joint - {0, *form.axes})


def _choose_input(
    view: View, core: Core, sources: Sources, steps: list[Taken], dtype: ir.DataType | None
) -> tuple[ir.Value, list[ir.Node]]:
    """The furthest source of type `dtype` that has the shape of the result, or can be given it."""
    steps = [step for step in steps if not step.is_detour]
    transposed = any(step.perm for step in steps)
    values = [
        value
        for value in reversed(sources.transposed if transposed else sources.plain)
        if dtype is None or view.dtype(value) in (dtype, None)
    ]
    layout = [step for step in steps if step.reshape or step.perm]
    for value in values:
        if layout and view.same_shape(value, layout[-1].output):
            return value, []
    later = steps[steps.index(layout[-1]) :] if layout else []
    if not transposed and (not layout or any(step.parameter or step.activation for step in later)):
        unshaped = view.upstream(core.x, reshapes=False)
        for value in values:
            if value in unshaped or view.same_shape(value, core.x):
                return value, [step.reshape for step in layout if step.reshape]
    raise RefusalError("the result has another type than the data")
