"""Masks, no-data values, integers and padding around convolutions, whose next op magnifies any leak."""

import onnx
import pytest

import ortnorm
from support.cases import CASES, CONVOLUTIONS, assert_gives_stored_outputs
from support.fusion import rewrite, session


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_session(name):
    path = CASES / f"convolutions/{name}.onnx"
    assert_gives_stored_outputs(ortnorm.InferenceSession(path), path, CONVOLUTIONS[name]["tolerance"])


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_with_every_convolution_ours(name, isa, layers):
    """Earlier releases took layers that the cost model now leaves."""
    path = CASES / f"convolutions/{name}.onnx"
    result = rewrite(onnx.load(path), convolutions=True)
    assert any(fused.is_convolution for fused in result.report.fused)
    for model, plugin in ((result.model, True), (result.model, False), (ortnorm.lower(result.model).model, False)):
        assert_gives_stored_outputs(session(model, plugin=plugin), path, CONVOLUTIONS[name]["tolerance"])
