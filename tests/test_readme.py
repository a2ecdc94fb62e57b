"""The README's Python runs, and the manual's links lead somewhere. .ci/run runs the README's test command."""

import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

ROOT = Path(__file__).parents[1]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_readme_s_python(tmp_path, monkeypatch):
    case = ROOT / "tests/cases/exports/resnet_conv__ts17d"
    shutil.copy(case.with_suffix(".onnx"), tmp_path / "unet.onnx")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(snippets("README.md")), names)
    assert [node.op_type for node in onnx.load("unet.opt.onnx").graph.node].count("GroupNormConv") == 2
    stored = np.load(case.with_suffix(".npz"))
    feeds = {value.name: stored[f"0/in/{value.name}"] for value in names["session"].get_inputs()}
    np.testing.assert_allclose(names["session"].run(None, feeds)[0], stored["0/out/0"], atol=1e-5)


def test_the_array_functions_example():
    names = {}
    exec("\n".join(snippets("docs/operators.md")), names)
    assert names["y"].shape == names["x"].shape
    assert abs(names["x"].std() - 1) < 1e-3


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
