"""The matrix products in float64, and random calls of them."""

from __future__ import annotations

import numpy as np

import reference
from ortnorm._ops import ACTIVATIONS, OPS

MATMULS = ["MatMul", "LayerNormMatMul", "RMSNormMatMul"]
BOUND = 1e-5
TYPES = [np.float32, np.float16]
FIRSTS = ["x", "y", "xy"]  # which of X and Y have their channels first
Arrays = dict[str, np.ndarray]


@np.errstate(all="ignore")
def oracle(op: str, inputs: Arrays, **attributes) -> Arrays:
    """Every output that the inputs allow, by name."""
    a = {**OPS[op].attributes, **attributes}
    v = {name: value.astype(np.float64) for name, value in inputs.items()}
    x, results = np.moveaxis(v["X"], 1, -1) if a["x_channels_first"] else v["X"], {}
    if op != "MatMul":
        total = np.float32(x) + np.float32(v.get("skip_bias", 0)) + np.float32(v.get("skip", 0))
        given = {name: v[name] for name in ("scale", "bias") if name in v} | {"X": total.astype(inputs["X"].dtype)}
        normalized = reference.norm(op.removesuffix("MatMul"), given, epsilon=a["epsilon"])
        x = normalized["Y"]
        results = {"Sum": normalized["Sum"], "Normalized": x}
    for index in ("", "2", "3"):
        if (weights := v.get(f"W{index}")) is not None:
            results[f"Y{index}"] = x @ (weights.T if a["transposed"] else weights) + v.get(f"B{index}", 0)
    y, factor = results["Y"], 1.0
    if a["gate"] == "sibling":
        factor = results.pop("Y2")
    elif a["gate"] != "none":
        y, factor = np.split(y, 2, -1)[:: 1 if a["gate"] == "first_half" else -1]
    y = reference.activate(y, a["activation"], a["alpha"]) * factor * v.get("output_scale", 1)
    return results | {"Y": (np.moveaxis(y, -1, 1) if a["y_channels_first"] else y) + v.get("residual", 0)}


def plain_call(rows: tuple[int, ...], depth: int, *widths: int, dtype=np.float32, transposed: int = 0) -> Arrays:
    """X, and a W and a B for each width. The products are of the size of X."""
    rng = np.random.default_rng(0)
    inputs = {"X": rng.standard_normal((*rows, depth))}
    for index, width in zip(("", "2", "3"), widths, strict=False):
        inputs[f"W{index}"] = rng.standard_normal((width, depth) if transposed else (depth, width)) / depth**0.5
        inputs[f"B{index}"] = rng.standard_normal(width)
    return {name: value.astype(dtype) for name, value in inputs.items()}


def channels_first(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(x, -1, 1).copy()


def random_call(
    op: str, seed: int, dtype=np.float32, small: bool = False, first: str = "", least: int = 1
) -> tuple[Arrays, list[str], dict]:
    """Inputs by name, the outputs wanted, and attributes. `first` is one of `FIRSTS`, or empty.

    No K or N is below `least`.
    """
    rng = np.random.default_rng([seed, MATMULS.index(op)])

    def size(*limits: int) -> int:
        return int(rng.integers(1, 1 + (6 if small else rng.choice(limits))))

    def chance(probability: float = 0.5) -> bool:
        return bool(rng.random() < probability)

    def thinned(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(1 if chance(0.4) else n for n in shape[rng.integers(len(shape) + 1) if chance() else 0 :])

    def array(shape: tuple[int, ...], own_type=None, deviation: float = 1) -> np.ndarray:
        return np.asarray(rng.normal(0, deviation, shape)).astype(own_type or (TYPES[chance()] if is_mixed else dtype))

    is_mixed, transposed, depth = chance(), int(chance()), least - 1 + size(8, 70, 300, 1700)
    rows = [(), (size(40),), (size(40, 300),), (size(3), size(40)), (2, size(3), size(20))][rng.integers(5)]
    if first:
        rows = (size(3), *[(size(2, 40, 300),), (size(3, 20), size(3, 20)), (2, size(3), size(20))][rng.integers(3)])
    gate = str(rng.choice(["none", "none", "sibling", "first_half", "second_half"]))
    attributes = {"transposed": transposed, "gate": gate, "alpha": 0.25}
    attributes["activation"] = str(rng.choice(ACTIVATIONS)) if chance(0.7) else "none"
    width = least - 1 + size(8, 70, 300)
    widths = {"": 2 * width if gate.endswith("half") else width}
    if gate == "sibling" or chance(0.4):
        widths["2"] = width if gate == "sibling" else least - 1 + size(8, 70, 300)
        if chance():
            widths["3"] = least - 1 + size(8, 70, 300)

    inputs = {"X": array((*rows, depth), dtype)}
    for index, columns in widths.items():
        inputs[f"W{index}"] = array((columns, depth) if transposed else (depth, columns), deviation=depth**-0.5)
        if chance():
            inputs[f"B{index}"] = array((columns,))
    if chance(0.4):
        inputs["output_scale"] = array([(width,), (width,), (1,), ()][rng.integers(4)])
    if chance():
        shape = (rows[0], width, *rows[1:]) if "y" in first else (*rows, width)
        inputs["residual"] = array(thinned(shape) if chance(0.4) else shape, dtype)
    outputs = ["Y", *(f"Y{index}" for index in widths if index == "3" or (index == "2" and gate != "sibling"))]
    if op != "MatMul":
        attributes["epsilon"] = float(rng.choice([2**-17, 0.5]))
        inputs |= {name: array((depth,)) for name in ("scale", "bias") if chance(0.7)}
        for name in ("skip", "skip_bias"):
            if "x" not in first and chance(0.4):
                inputs[name] = array(thinned((*rows, depth)) if chance() else (*rows, depth), dtype)
        if "skip" in inputs and inputs["skip"].ndim and chance(0.3):
            inputs["X"], inputs["skip"] = inputs["skip"], inputs["X"]
        outputs += [name for name in ("Sum", "Normalized") if "x" not in first and chance(0.4)]
    if "x" in first:
        inputs["X"] = channels_first(inputs["X"])
    return inputs, outputs, attributes | {f"{name}_channels_first": 1 for name in first}
