"""Asking onnxruntime what a SessionOptions holds, which it cannot list."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import onnxruntime
from onnx import NodeProto, TensorProto, helper
from onnxruntime.capi import _pybind_state as native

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
    try:
        with _unprofiled(options), _stock.unhooked():
            onnxruntime.InferenceSession(_model(nodes, domain), options, ["CPUExecutionProvider"])
    except Exception as error:
        return f"{domain}:{_NO_SUCH_OP}" in str(error)
    return False


def copy_options(options: onnxruntime.SessionOptions) -> onnxruntime.SessionOptions:
    """Only a native session can copy options. This one is never initialized, so no provider starts."""
    with _unprofiled(options):
        session = native.InferenceSession(options, _model([helper.make_node("Abs", ["x"], ["z"])]), False, False)
    return session.session_options


def _model(nodes: Sequence[NodeProto], *domains: str) -> bytes:
    x, z = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xz")
    opsets = [helper.make_opsetid("", 13), *(helper.make_opsetid(domain, 1) for domain in domains)]
    model = helper.make_model(helper.make_graph(nodes, "probe", [x], [z]), opset_imports=opsets, ir_version=7)
    return bytes(model.SerializeToString())


@contextlib.contextmanager
def _unprofiled(options: onnxruntime.SessionOptions) -> Iterator[None]:
    """A profiled session writes a file as soon as it is made."""
    is_profiled, options.enable_profiling = options.enable_profiling, False
    try:
        yield
    finally:
        options.enable_profiling = is_profiled
