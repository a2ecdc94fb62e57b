"""Running one node in a session with the plugin, on any element type."""

import ctypes

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import ortnorm
from ortnorm import _core
from ortnorm._ops import DOMAIN, OPS

RUNTIME = tuple(map(int, onnxruntime.__version__.split(".")[:2]))


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def make_model(nodes, inputs, outputs, opset=21, initializers=()):
    """`inputs` maps names to (dtype, shape). The outputs' types are left to inference."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, element_type(dtype), shape) for name, (dtype, shape) in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        initializers,
    )
    domains = sorted({node.domain for node in nodes} - {""})
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def load(model, threads=1, standard_ops=False, options=None):
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    ortnorm.register(options, standard_ops=standard_ops)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run(session, feeds):
    """Like session.run, which takes and gives no bfloat16."""
    binding = session.io_binding()
    feeds = {name: np.array(value, order="C") for name, value in feeds.items()}
    for name, value in feeds.items():
        binding.bind_input(name, "cpu", 0, element_type(value.dtype), value.shape, value.ctypes.data)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    session.run_with_iobinding(binding, _QUIET)
    return [_to_array(value) for value in binding.get_outputs()]


_QUIET = onnxruntime.RunOptions()
_QUIET.log_severity_level = 4


def _to_array(value):
    array = np.empty(value.shape(), helper.tensor_dtype_to_np_dtype(value.element_type()))
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def run_node(op, inputs, outputs=("Y",), *, domain="", opset=21, threads=1, **attributes):
    """`inputs` is a list of arrays, with None for an absent one. Any domain but ours is served with standard_ops."""
    names = ["" if value is None else f"input{index}" for index, value in enumerate(inputs)]
    feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
    node = helper.make_node(op, names, outputs, domain=domain, **attributes)
    model = make_model([node], {k: (v.dtype, v.shape) for k, v in feeds.items()}, filter(None, outputs), opset)
    return run(load(model, threads, standard_ops=domain != DOMAIN), feeds)


def slots(op, inputs):
    """Inputs by name, in the order of the op's slots."""
    values = [inputs.get(name) for name in OPS[op].inputs if name != "more"] + inputs.get("more", [])
    while values[-1] is None:
        values.pop()
    return values


def run_directly(op, inputs, outputs=("Y",), threads=1, out=None, **attributes):
    """One of our kernels without a session, with inputs and results by slot name."""
    wanted = [OPS[op].outputs.index(name) for name in outputs]
    return dict(zip(outputs, _core.run(op, slots(op, inputs), attributes, wanted, out, threads), strict=True))


def run_op(op, inputs, outputs=("Y",), **options):
    """One of our ops, with inputs and results by slot name."""
    listed = [name if name in outputs else "" for name in OPS[op].outputs]
    while not listed[-1]:
        listed.pop()
    results = run_node(op, slots(op, inputs), listed, domain=DOMAIN, **options)
    return dict(zip(filter(None, listed), results, strict=True))


def saved_by_onnxruntime(model, options, folder):
    """The session, and the graph that it runs after onnxruntime's optimizations."""
    options.optimized_model_filepath, options.log_severity_level = str(folder / "saved.onnx"), 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session, onnx.load(options.optimized_model_filepath)
