"""Draws the main cases on two threads from the JSON of norms.py.

python benchmarks/chart.py RESULTS.json docs/performance.svg
"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

BARS = {
    "stock": ("onnxruntime", "#9aa0a6"),
    "openvino": ("OpenVINO", "#8ab4f8"),
    "torch": ("PyTorch", "#f6ae6b"),
    "ours": ("ortnorm", "#188038"),
}


def main(results: str, picture: str) -> None:
    rows = [row for row in json.loads(Path(results).read_text()) if row["set"] == "main" and row["threads"] == 2]
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(9, 7), layout="constrained")
    for index, (name, (label, colour)) in enumerate(BARS.items()):
        places = [row + (index - 1.5) * 0.2 for row in range(len(rows))]
        axes.barh(places, [row[name] / row["copy"] for row in rows], 0.2, label=label, color=colour)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [row["case"] for row in rows])
    axes.invert_yaxis()
    axes.set_xlabel("time, in copies of the tensor (two threads; shorter is faster)")
    axes.legend(loc="lower right")
    figure.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
