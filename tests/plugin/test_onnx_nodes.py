"""ONNX's own node tests for our operators, expanded forms included."""

import functools
import importlib.util
import warnings

import numpy as np
import onnx
import onnx.backend.test.case.node as node_cases
import onnxruntime
import pytest

from ortnorm._ops import DOMAIN
from support.nodes import RUNTIME, load

_MODULES = (
    "batch_normalization",
    "batchnorm",  # as older versions of onnx name it
    "groupnormalization",
    "instance_normalization",
    "instancenorm",
    "layernormalization",
    "rmsnormalization",
    "pow",
    "shape",
)


@functools.cache
def cases():
    """Importing a module collects its cases; importing all of them would take a minute."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in _MODULES:
            if importlib.util.find_spec(module := f"{node_cases.__name__}.{name}"):
                importlib.import_module(module)
    return {case.name: case for case in node_cases._NodeTestCases}


def loadable(name):
    model = onnx.ModelProto.FromString(cases()[name].model.SerializeToString())
    model.ir_version = min(model.ir_version, 10)
    if RUNTIME < (1, 27) and model.opset_import[0].version > 21:
        pytest.skip("this onnxruntime is older than the case's opset")
    return model


def test_all_are_here():
    assert len(cases()) >= (128 if onnx.__version__.startswith("1.19.") else 130)


@pytest.mark.parametrize("name", cases())
def test_case(name):
    model, case = loadable(name), cases()[name]
    if model.graph.node[0].op_type == "Shape" and len(model.graph.node) == 1:
        model.graph.node[0].domain = DOMAIN
        model.opset_import.add(domain=DOMAIN, version=1)
    session = load(model, standard_ops=True)
    for inputs, outputs in case.data_sets:
        feeds = dict(zip((value.name for value in model.graph.input), map(np.asarray, inputs), strict=True))
        for got, want in zip(session.run(None, feeds), outputs, strict=True):
            assert got.dtype == want.dtype
            np.testing.assert_allclose(got, want, rtol=case.rtol, atol=case.atol)


@pytest.mark.parametrize("name", [name for name in cases() if "expanded" not in name and "shape" not in name])
def test_our_kernel_serves_the_case(name, monkeypatch):
    """Only our kernels look at ORTNORM_ISA when they are made. A session that cannot make them says why."""
    model, options = loadable(name), onnxruntime.SessionOptions()
    load(model, standard_ops=True, options=options)
    monkeypatch.setattr("ortnorm._session._create.load_kernels", lambda options: options)  # It checks the variable too.
    monkeypatch.setenv("ORTNORM_ISA", "abacus")
    with warnings.catch_warnings(), pytest.raises(Exception, match="ORTNORM_ISA is 'abacus'"):  # noqa: PT012
        warnings.simplefilter("error")
        onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
