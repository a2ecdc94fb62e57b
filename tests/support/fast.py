"""Fast precision: one node with constant weights, and how far each of its outputs may be from float64."""

from __future__ import annotations

import numpy as np
import onnxruntime

import reference
from ortnorm._ops import OPS, STAGES
from support import conv, matmul
from support.nodes import load, run
from support.products import node_model

# Both are relative to the L2 norm of an output's row or window times that of its weights.
WORST = 5e-4  # every rounding error has the same sign
RANDOM = 6e-5  # six deviations of independent errors
SLOPE = 1.5  # No activation is steeper than hard_swish.
WEIGHTS = ("W", "W2", "W3", *(f"{stage}_W" for stage in STAGES))
GEOMETRY = ("pads", "pad_mode", "strides", "dilations", "upsample")


def model_of(op: str, inputs: dict, outputs=("Y",), sizes: str = "static", **attributes):
    """The model and its feeds. A convolution's X is a list."""
    if op not in conv.CONVS:
        return node_model(op, inputs, outputs, attributes, constants=WEIGHTS, sizes=sizes)
    first, *more = inputs["X"]
    joined = {f"X{index}": x for index, x in enumerate(more)}
    model, feeds = node_model(op, inputs | {"X": first} | joined, outputs, attributes, constants=WEIGHTS, sizes=sizes)
    model.graph.node[0].input.extend(joined)
    return model, feeds


def results(op: str, inputs: dict, outputs=("Y",), threads: int = 1, precision: str = "fast", **attributes) -> dict:
    model, feeds = model_of(op, inputs, outputs, precision=precision, **attributes)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # There may be more threads than cores.
    session = load(model, threads, options=options)
    return dict(zip((value.name for value in model.graph.output), run(session, feeds), strict=True))


def _product_norms(op: str, inputs: dict, attributes: dict) -> dict:
    """For each output, the product of the norms, times how much the epilogue can magnify an error."""
    a = {**OPS[op].attributes, **attributes}
    bare = {name: value for name, value in inputs.items() if name not in ("output_scale", "residual")}
    sums = matmul.oracle(op, bare, **a | {"gate": "none", "activation": "none", "y_channels_first": 0})
    rows = sums.get("Normalized", np.moveaxis(inputs["X"], 1, -1) if a["x_channels_first"] else inputs["X"])
    lengths = np.linalg.norm(np.float64(rows), axis=-1, keepdims=True)
    norms = {
        name.replace("W", "Y"): lengths * np.linalg.norm(np.float64(inputs[name]), axis=a["transposed"])
        for name in WEIGHTS
        if name in inputs
    }
    slope = 1 if a["activation"] == "none" else SLOPE
    if a["gate"] == "none":
        y = slope * norms["Y"]
    else:
        order = -1 if a["gate"] == "second_half" else 1
        (p, factor), (of_p, of_factor) = (
            (each["Y"], each["Y2"]) if a["gate"] == "sibling" else np.split(each["Y"], 2, -1)[::order]
            for each in (sums, norms)
        )
        y = slope * of_p * (abs(factor) + WORST * of_factor)
        y += abs(reference.activate(p, a["activation"], a["alpha"])) * of_factor
    y = y * abs(inputs.get("output_scale", 1))
    return norms | {"Y": np.moveaxis(y, -1, 1) if a["y_channels_first"] else y}


def _window_norms(op: str, inputs: dict, attributes: dict) -> dict:
    w = np.float64(inputs["W"])
    ones = [1] * (w.ndim - 2)
    geometry = {name: value for name, value in attributes.items() if name in GEOMETRY}
    prologue = {name: value for name, value in attributes.items() if name not in (*GEOMETRY, "output_activation")}
    bare = {name: value for name, value in inputs.items() if name not in ("B", "embedding", "residual")}
    a = np.concatenate(inputs["X"], 1).astype(np.float64)
    if op != "Conv" or prologue.get("activation", "none") != "none":
        a = conv.oracle(op, bare | {"W": np.eye(w.shape[1]).reshape(w.shape[1], -1, *ones)}, **prologue)["Y"]
    squares = conv.oracle("Conv", {"X": [a * a], "W": np.ones_like(w[:1])}, **geometry)["Y"]
    slope = 1 if attributes.get("output_activation", "none") == "none" else SLOPE
    return {"Y": slope * np.sqrt(squares) * np.linalg.norm(w.reshape(len(w), -1), axis=1).reshape(-1, *ones)}


@np.errstate(all="ignore")
def assert_close(op: str, inputs: dict, got: dict, bound: float = RANDOM, **attributes) -> None:
    """Each element is within its own bound, and is not finite exactly where float64's is not."""
    is_conv = op in conv.CONVS
    want = (conv if is_conv else matmul).oracle(op, inputs, **attributes)
    norms = (_window_norms if is_conv else _product_norms)(op, inputs, attributes)
    for name, y in got.items():
        rounded = want[name].astype(y.dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(y[~finite], rounded[~finite], name)
        if name not in norms:
            assert reference.error(y[finite], want[name][finite]) <= matmul.BOUND, name
            continue
        # What follows the sums rounds too, and each term of a sum may underflow. An infinite row can give finite zeros.
        limit = np.nan_to_num(bound * norms[name]) + 2 * np.finfo(y.dtype).eps * abs(want[name])
        limit += max(2.0**-138, float(np.finfo(y.dtype).smallest_subnormal))
        if inputs.keys() != {"X", "W"} or attributes.keys() - {*GEOMETRY, "transposed"}:
            limit += 1e-6
        assert np.max((abs(y - want[name]) / limit)[finite], initial=0) <= 1, name


def check(
    isa: str, op: str, inputs: dict, outputs=("Y",), bound: float = RANDOM, rounds: bool | None = True, **attributes
) -> dict:
    """Also that threads change no bit, and whether Y differs from full precision's, unless `rounds` is None."""
    got = results(op, inputs, outputs, **attributes)
    full = results(op, inputs, outputs, precision="full", **attributes)
    if isa == "baseline":  # It has no int16 kernels.
        assert all(bits(y) == bits(full[name]) for name, y in got.items())
        return got
    assert_close(op, inputs, got, bound, **attributes)
    for name, y in results(op, inputs, outputs, threads=3, **attributes).items():
        assert bits(y) == bits(got[name]), f"{name} differs on 3 threads"
    for name in got.keys() & {"Sum", "Normalized"}:
        assert bits(got[name]) == bits(full[name]), name
    assert rounds in (None, bits(got["Y"]) != bits(full["Y"]))
    return got


def error_in_other_units(op: str, inputs: dict, **attributes) -> float:
    """The relative L2 error of the worst output channel, once each channel of X and of Y has units of its own."""
    rng, w = np.random.default_rng(0), inputs["W"]
    is_conv = op in conv.CONVS
    (x,) = inputs["X"] if is_conv else [inputs["X"]]
    of_x = np.ldexp(np.float32(1), rng.choice([0, 0, 0, 3, 8, 17], x.shape[1])).reshape(-1, *[1] * (x.ndim - 2))
    of_y = np.ldexp(np.float32(1), rng.integers(-5, 5, w.shape[0 if is_conv else 1]))
    w = (w / of_x * of_y.reshape(-1, 1, *of_x.shape[1:])) if is_conv else w / of_x[:, None] * of_y
    inputs = {"X": [x * of_x] if is_conv else x * of_x, "W": w}
    got, want = (
        results(op, inputs, **attributes)["Y"],
        (conv if is_conv else matmul).oracle(op, inputs, **attributes)["Y"],
    )
    others = (0, *range(2, want.ndim))
    return np.sqrt(np.sum((got - want) ** 2, others) / np.sum(want**2, others)).max()


def bits(y: np.ndarray) -> bytes:
    """All NaNs count as one."""
    return np.where(np.isnan(y), y.dtype.type(np.nan), y).tobytes()


def rounding_up(depth: int, norm: float) -> np.ndarray:
    """A vector of that norm with both signs, whose magnitudes are all just past a tie, but for the last."""
    x = np.full(depth, np.floor(norm / depth**0.5 - 0.51) + 0.51)
    x[-1] = np.sqrt(norm**2 - np.sum(x[:-1] ** 2))
    return x * (-1) ** np.arange(depth)


def worst_vectors(depth: int) -> np.ndarray:
    """Rows of norm 1 that, times themselves, come nearest to int32's limit or to the error's bound."""
    rng = np.random.default_rng(depth)
    noise = rng.standard_normal((24, depth))
    signs = np.sign(noise[:4]) * rng.uniform(1, 1.0001, (4, depth))
    spikes = noise[4:12] * np.array([1e-7, 1e-5, 1e-3, 1e-2] * 2)[:, None]
    spikes[range(8), [0, 1, depth // 2, depth - 1] * 2] = [1] * 4 + [-1] * 4
    few = noise[12:16] * 1e-7  # Four equal elements reach both the largest element and the largest norm.
    for row, count in zip(few, (2, 3, 4, 5), strict=True):
        row[:count] = 1
    # Small elements that all round to 0, and what they are most like.
    lost = np.sign(noise[:2]) * 0.49 / 32766
    lost[:, 0] = 1
    ties = [rounding_up(depth, norm) for norm in (32750, 65520)]
    vectors = np.concatenate([signs, spikes, few, lost, ties, noise[16:]])
    vectors = np.concatenate([vectors, -vectors, noise[:8]])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
