"""One-node models for the lowering tests, and their float64 results."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

import reference
from ortnorm._ops import DOMAIN, OPS
from support.calls import NORMS

BF16 = reference.BFLOAT16
FLOATS = reference.FLOATS
TOLERANCE = dict(zip(FLOATS, (2e-6, 2**-11 + 2e-6, 2**-8 + 2e-6, 1e-13), strict=True))


@dataclass
class Case:
    """One of our nodes with its input arrays, by slot name."""

    op: str
    inputs: dict[str, np.ndarray]
    attributes: dict = field(default_factory=dict)
    outputs: tuple[str, ...] = ("Y",)

    def node(self) -> onnx.NodeProto:
        slots = OPS[self.op]
        inputs = [name if name in self.inputs else "" for name in slots.inputs if name != "more"]
        inputs += [name for name in self.inputs if name.startswith("more")]
        outputs = [f"out_{name}" if name in self.outputs else "" for name in slots.outputs]
        for names in (inputs, outputs):
            while not names[-1]:
                names.pop()
        return onnx.helper.make_node(self.op, inputs, outputs, "node", domain=DOMAIN, **self.attributes)

    def model(self, opset: int | None = 18, sizes: str = "dynamic") -> ir.Model:
        """`sizes` is static, dynamic (all unnamed), named (2, 3 and 5 off the channel axis) or unranked."""

        def info(name, array):
            named = [f"n{size}" if size in (2, 3, 5) else size for size in array.shape]
            if name.startswith("more"):
                channel = -1 if self.attributes.get("channels_last") else 1
                named[channel] = array.shape[channel]
            shape = {"static": array.shape, "dynamic": [None] * array.ndim, "named": named, "unranked": None}[sizes]
            return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), shape)

        inputs = [info(name, array) for name, array in self.inputs.items()]
        outputs = [info(f"out_{name}", array.astype(dtype)) for name, (array, dtype) in self.expected().items()]
        imports = [onnx.helper.make_opsetid(*pair) for pair in ((DOMAIN, 1), ("", opset)) if pair[1]]
        graph = onnx.helper.make_graph([self.node()], "graph", inputs, outputs)
        return ir.from_proto(onnx.helper.make_model(graph, opset_imports=imports, ir_version=8))

    def expected(self) -> dict[str, tuple[np.ndarray, np.dtype]]:
        """Each output in float64 or exact integers, and the type that it must have."""
        with np.errstate(all="ignore"):
            results = {"Pow": _pow, "Shape": _shape}.get(self.op, _norm)(self)
        return {name: results[name] for name in OPS[self.op].outputs if name in self.outputs}

    def check(self, got: list[np.ndarray], tolerance: float | None = None) -> None:
        for array, (want, dtype) in zip(got, self.expected().values(), strict=True):
            assert (array.shape, array.dtype) == (want.shape, dtype)
            if dtype.kind == "i":
                np.testing.assert_array_equal(array, want)
            else:
                assert_close(array, want, tolerance or TOLERANCE[dtype])


def assert_close(got: np.ndarray, want: np.ndarray, tolerance: float) -> None:
    assert got.shape == want.shape
    want = want.astype(np.float64)
    largest = np.abs(want[np.isfinite(want)]).max(initial=1)
    np.testing.assert_allclose(got.astype(np.float64), want, rtol=0, atol=tolerance * largest)


def _norm(case):
    attributes = {**OPS[case.op].attributes, **case.attributes}
    attributes.update({name: float(np.float32(v)) for name, v in attributes.items() if isinstance(v, float)})
    spelling = attributes["activation"]
    attributes["activation"] = {"Relu": "relu", "LeakyRelu": "leaky_relu"}.get(spelling, spelling)
    inputs = dict(case.inputs)
    if more := [inputs.pop(name) for name in case.inputs if name.startswith("more")]:
        inputs["more"] = more

    def dtype(output):
        if output in ("Mean", "InvStdDev"):
            return onnx.helper.tensor_dtype_to_np_dtype(attributes["stash_type"])
        like = "scale" if (case.op, output) == ("RMSNorm", "Y") else output.removeprefix("running_")
        return inputs.get(like, inputs["X"]).dtype

    return {name: (value, dtype(name)) for name, value in reference.norm(case.op, inputs, **attributes).items()}


def _pow(case):
    x, y = case.inputs["X"], case.inputs["Y"]
    if x.dtype.kind == "i" and y.dtype.kind in "iu":

        def exact(a, b):
            return pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0

        wrapped = np.array(np.frompyfunc(exact, 2, 1)(x.astype(object), y.astype(object)), np.uint64)
        return {"Z": (wrapped.astype(x.dtype), x.dtype)}
    z = np.power(x.astype(np.float64), y.astype(np.float64))
    if y.dtype.kind in "iu":
        z = np.copysign(z, np.where(y % 2, x.astype(np.float64), 1))
    return {"Z": (np.asarray(z.astype(x.dtype) if x.dtype.kind == "i" else z), x.dtype)}


def _shape(case):
    sizes = case.inputs["data"].shape[case.attributes.get("start") : case.attributes.get("end")]
    return {"shape": (np.array(sizes, np.int64), np.dtype(np.int64))}


def random_norm(seed: int, dtypes=FLOATS, empty: bool = False) -> Case:
    """Any norm with a random choice of rank, slots, attributes and types."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def draw(shape, dtype=None):
        # Eighths add exactly in float32, so Sum is rounded once however the additions are ordered.
        return np.asarray(rng.integers(-40, 41, shape) / 8).astype(dtype or pick(*dtypes))

    op, dtype = NORMS[seed % len(NORMS)], pick(*dtypes)
    slots, by_axis = OPS[op], "axis" in OPS[op].attributes
    rank = pick(*range(1 if by_axis or op == "BatchNorm" else 2, 6))
    shape = [pick(1, 2, 3, 5) for _ in range(rank)]
    attributes = {"epsilon": pick(1e-5, 0.1), "alpha": 0.2}
    attributes["activation"] = pick(
        "none",
        "none",
        "Relu",
        "LeakyRelu",
        "silu",
        "gelu",
        "gelu_tanh",
        "mish",
        "relu6",
        "sigmoid",
        "hard_sigmoid",
        "hard_swish",
    )
    channel = None
    if by_axis:
        attributes.update(axis=pick(*range(-rank, rank)), single_axis=pick(0, 1))
        attributes["stash_type"] = pick(1, 16) if BF16 in dtypes else 1
    else:
        attributes["channels_last"] = pick(0, 1)
        if rank > 1:
            channel = rank - 1 if attributes["channels_last"] else 1
            shape[channel] = 6
    if empty:
        shape[pick(*(axis for axis in range(rank) if axis != channel))] = 0
    if "num_groups" in slots.attributes:
        attributes["num_groups"] = pick(1, 2, 3, 6)

    def broadcastable(varying):
        sizes = [size if axis in varying and rng.random() < 0.7 else 1 for axis, size in enumerate(shape)]
        return sizes[pick(0, 0, *range(rank + 1)) :]

    inputs = {"X": draw(shape, dtype)}
    if slots.variadic:
        inputs = dict(zip(("X", "more_0", "more_1"), np.split(inputs["X"], [1, 4], channel), strict=True))
    vector = [1 if channel is None else 6]
    for name in ("scale", "bias"):
        if "mean" in slots.inputs or rng.random() < 0.7:
            inputs[name] = draw(broadcastable(range(rank)) if by_axis else vector)
    for name in ("skip", "skip_bias"):
        if rng.random() < 0.3:
            inputs[name] = draw(broadcastable(range(rank)), dtype)
    if "skip" in inputs and not slots.variadic and rng.random() < 0.4:
        inputs["X"], inputs["skip"] = inputs["skip"], inputs["X"]
    for name in ("mod_scale", "mod_bias"):
        if rng.random() < 0.3:
            inputs[name] = draw(broadcastable(range(rank) if by_axis else (0, channel)))
    optional = list(slots.outputs[1:])
    if "mean" in slots.inputs:
        inputs["mean"] = draw(vector)
        inputs["var"] = np.abs(draw(vector, inputs["mean"].dtype))
        attributes.update(training_mode=pick(0, 1), momentum=0.8)
        optional = optional if attributes["training_mode"] else ["Sum"]
    if empty:  # the statistics of an empty set have no defined value
        optional = ["Sum"]
    return Case(op, inputs, attributes, ("Y", *(name for name in optional if rng.random() < 0.4)))


def session(model: ir.Model | onnx.ModelProto, options=None) -> onnxruntime.InferenceSession:
    proto = ir.to_proto(model) if isinstance(model, ir.Model) else model
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])


def run(model: ir.Model | onnx.ModelProto, feeds: dict[str, np.ndarray], options=None) -> list[np.ndarray]:
    """Runs in onnxruntime with all its optimizations on. bfloat16 goes in and out through raw memory."""
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    arrays = {name: np.array(array, order="C") for name, array in feeds.items()}
    values = {
        name: wrap(array.view(np.uint16), 16)
        if array.dtype == BF16
        else onnxruntime.OrtValue.ortvalue_from_numpy(array)
        for name, array in arrays.items()
    }
    results = []
    for value in session(model, options).run_with_ort_values(None, values):
        if value.data_type() == "tensor(bfloat16)":
            size = 2 * math.prod(value.shape())
            raw = ctypes.string_at(value.data_ptr(), size) if size else b""
            results.append(np.frombuffer(raw, BF16).reshape(value.shape()))
        else:
            results.append(value.numpy().copy())
    return results
