"""Every norm as the same steps: join and add, take statistics, standardize, scale, modulate, activate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from ortnorm.lowering.common import Call, T, Writer, activate
from ortnorm.lowering.ops.norm._statistics import Sets, has_textbook_deviation


def working_type(call: Call) -> ir.DataType:
    """The type of the arithmetic: never below float32, nor below any input."""
    return ir.DataType.DOUBLE if ir.DataType.DOUBLE in call.dtypes else ir.DataType.FLOAT


def norm(w: Writer[T], call: Call, inputs: Mapping[str, T]) -> dict[str, T]:
    """The outputs by name: Y, Sum, and those statistics that the call wants."""
    total = joined_sum(w, call, inputs)
    results = {"Sum": total}
    work = working_type(call)
    wants_statistics = any(call.wants(name) for name in call.output_names if name not in ("Y", "Sum"))
    is_textbook = call.op == "RMSNorm" or has_textbook_deviation(call)
    y = w.native(call, total, inputs) if is_textbook and not wants_statistics else None
    if y is None:
        core = _over_axes if call.op in ("LayerNorm", "RMSNorm") else _over_channels
        y = core(w, call, total, inputs, results)
    if "mod_scale" in inputs or "mod_bias" in inputs:
        y = _affine(w, y if call.origin else w.cast(y, work), inputs.get("mod_scale"), inputs.get("mod_bias"))
    if (activation := call["activation"]) != "none":
        native = w.native_activation(y, activation, call["alpha"]) if call.origin else None
        y = native or activate(w, w.cast(y, work), activation, call["alpha"])
    typed_like = inputs.get("scale", total) if call.op == "RMSNorm" else total
    results["Y"] = w.cast(y, w.dtype(typed_like))
    return results


def joined_sum(w: Writer[T], call: Call, inputs: Mapping[str, T]) -> T:
    x = inputs["X"]
    more = [value for name, value in inputs.items() if name.startswith("more")]
    if more:
        last = -1 if call.rank is None else call.rank - 1
        x = w.concat([x, *more], last if call.get("channels_last") else 1)
    dtype = w.dtype(x)
    work: ir.DataType = dtype if dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT
    order = ("skip", "skip_bias")
    if call.origin and dtype != ir.DataType.BFLOAT16:  # As models have it: a product, its bias, the residual.
        work, order = dtype, ("skip_bias", "skip")
    for name in order:
        if name in inputs:
            x = w.op("Add", w.cast(x, work), w.cast(inputs[name], work))
    return w.cast(x, dtype)


def _affine(w: Writer[T], x: T, scale: T | None, bias: T | None, axes: Sequence[int] = ()) -> T:
    """x * scale + bias, where `axes` are first added to both."""
    for name, operand in (("Mul", scale), ("Add", bias)):
        if operand is not None:
            x = w.op(name, x, w.unsqueeze(w.cast(operand, w.dtype(x)), axes))
    return x


def _over_axes(w: Writer[T], call: Call, x: T, inputs: Mapping[str, T], results: dict[str, T]) -> T:
    """LayerNorm and RMSNorm."""
    x = w.cast(x, working_type(call))
    cuts = (call["axis"], call["axis_count"] or None)
    if call.rank is None:
        view, axes = w.collapse(x, *cuts), [1]
    else:
        axis = call["axis"] % call.rank
        view, axes = x, list(range(axis, axis + call["axis_count"] if call["axis_count"] else call.rank))

    sets = Sets(w, call, call.rank or 3, axes)
    if call.op == "LayerNorm" and not has_textbook_deviation(call):
        y = sets.standardize(view)
        return _affine(w, w.restore(y, x) if call.rank is None else y, inputs.get("scale"), inputs.get("bias"))
    statistics = {}
    if call.op == "LayerNorm":
        view, mean = sets.centre(view)
        if call.wants("Mean"):
            statistics["Mean"] = sets.join(*mean)
    inverse = sets.inverse_root(sets.mean_square(view))
    if call.wants("InvStdDev"):
        statistics["InvStdDev"] = inverse
    for name, value in statistics.items():
        shaped = w.restore(value, x, cuts) if call.rank is None else value
        results[name] = w.cast(shaped, ir.DataType(call["stash_type"]))

    y = w.op("Mul", view, inverse)
    return _affine(w, w.restore(y, x) if call.rank is None else y, inputs.get("scale"), inputs.get("bias"))


def _over_channels(w: Writer[T], call: Call, x: T, inputs: Mapping[str, T], results: dict[str, T]) -> T:
    """The group, instance and batch norms, whose parameters run along the channel axis."""
    work = working_type(call)
    if call.rank is None:
        view, rank = w.collapse(w.cast(x, work), 1, -1 if call.get("channels_last") else 1), 3
    elif call.rank == 1:
        view, rank = w.unsqueeze(x, [1]), 2
    else:
        view, rank = x, call.rank
    channel = rank - 1 if call.get("channels_last") else 1
    trailing = range(1, rank - channel)  # what a vector needs to line up with the channel axis
    others = [axis for axis in range(rank) if axis != channel]
    scale, bias = inputs.get("scale"), inputs.get("bias")

    if call.op.endswith("BatchNorm"):
        y = _batch(Sets(w, call, rank, others), w.cast(view, work), trailing, inputs, results)
    elif call.op == "InstanceNorm":
        y = Sets(w, call, rank, others[1:]).standardize(w.cast(view, work))
    else:
        sets = Sets(w, call, rank + 1, [axis for axis in range(1, rank + 1) if axis != channel])
        y = sets.standardize(w.cast(w.split_axis(view, rank, channel, call["num_groups"]), work))
        if call.get("scale_per_group"):
            y, scale, bias = _affine(w, y, scale, bias, range(1, rank + 1 - channel)), None, None
        y = w.merge_axes(y, rank, channel, view)
    y = _affine(w, y, scale, bias, trailing)

    if call.rank is None:
        return w.restore(y, x)
    return w.squeeze(y, [1]) if call.rank == 1 else y


def _batch(sets: Sets[T], x: T, trailing: Sequence[int], inputs: Mapping[str, T], results: dict[str, T]) -> T:
    """BatchNorm's N, and its running statistics."""
    w, call = sets.w, sets.call
    work = w.dtype(x)
    if not call["training_mode"]:
        mean, variance = (w.unsqueeze(w.cast(inputs[name], work), trailing) for name in ("mean", "var"))
        return w.op("Mul", w.op("Sub", x, mean), sets.inverse_root(variance))
    if not has_textbook_deviation(call):
        return sets.standardize(x)

    centred, parts = sets.centre(x)
    variance = sets.mean_square(centred)
    for name in ("mean", "var"):
        if call.wants(f"running_{name}"):
            batch = w.squeeze(sets.join(*parts) if name == "mean" else variance, sets.axes)
            old = w.op("Mul", w.cast(inputs[name], work), w.scalar(call["momentum"], x))
            new = w.op("Mul", batch, w.scalar(1 - call["momentum"], x))
            results[f"running_{name}"] = w.cast(w.op("Add", old, new), w.dtype(inputs[name]))
    return w.op("Mul", centred, sets.inverse_root(variance))
