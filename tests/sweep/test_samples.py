"""A few of the sweep's exports, of architectures from MONAI, spandrel and transformers, with seeded weights."""

from pathlib import Path

import pytest

from sweep.check import check


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("samples/*.onnx")), ids=lambda path: path.stem)
def test_it_gives_stock_s_results(path):
    outcome = check(path)
    assert outcome.runs >= 2
    assert not outcome.faults
