"""The stored models of tests/cases."""

import json
from pathlib import Path

import numpy as np

from support.fusion import assert_close

CASES = Path(__file__).parents[1] / "cases"
EXPORTS = json.loads((CASES / "exports/manifest.json").read_text())
VARIANTS = json.loads((CASES / "variants/manifest.json").read_text())
REPORTS = json.loads((CASES / "reports/manifest.json").read_text())
CONVOLUTIONS = json.loads((CASES / "convolutions/manifest.json").read_text())


def assert_gives_stored_outputs(runner, path, tolerance):
    stored = np.load(path.with_suffix(".npz"))
    for run in sorted({key.split("/")[0] for key in stored}) * 2:
        feeds = {key.split("/", 2)[2]: stored[key] for key in stored if key.startswith(f"{run}/in/")}
        got = runner.run(None, feeds)
        assert_close(got, [stored[f"{run}/out/{index}"] for index in range(len(got))], tolerance)
