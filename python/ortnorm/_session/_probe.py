"""Asking onnxruntime which custom ops a SessionOptions has, which it cannot list."""

from __future__ import annotations

import onnxruntime
from onnx import TensorProto, helper

from ortnorm._session import _stock

_NO_SUCH_OP = "ProbeEnd"


def has_op(options: onnxruntime.SessionOptions, domain: str, op: str) -> bool:
    """Loads that op followed by one that does not exist, and sees which is blamed.

    The load always fails before a provider starts or a file is saved.
    """
    nodes = [
        helper.make_node(op, ["x"], ["y"], domain=domain),
        helper.make_node(_NO_SUCH_OP, ["y"], ["z"], domain=domain),
    ]
    x, z = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xz")
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid(domain, 1)]
    model = helper.make_model(helper.make_graph(nodes, "probe", [x], [z]), opset_imports=opsets, ir_version=7)
    is_profiled, options.enable_profiling = options.enable_profiling, False  # That would write a file.
    message = ""
    try:
        with _stock.unhooked():
            onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:
        message = str(error)
    finally:
        options.enable_profiling = is_profiled
    return f"{domain}:{_NO_SUCH_OP}" in message
