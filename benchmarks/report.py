"""Measures all the figures of docs/performance.md, and writes them there.

python benchmarks/report.py FOLDER

Each lies between two comments that name it. FOLDER holds the models, which are fetched or exported on the first run.
"""

from __future__ import annotations

import argparse
import re
import statistics
import subprocess
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import fidelity
import loading
import longest_path
import norms
import onnxruntime
import precisions
import rewriting
import whole_models
import without_plugin

from cases import SETS
from ortnorm import _timing
from ortnorm._cli._info import describe_system

PAGE = Path(__file__).parents[1] / "docs/performance.md"
MODELS = (
    *("vae_decoder", "ddpm", "nnunet_3d", "cyclegan_128", "narrow_2d", "video_blocks", "kokoro", "separator"),
    *(
        "gated_encoder",
        "resnet_18",
        "densenet121",
        "convnext_v2",
        "resnet_50",
        "mobilenet_v2",
        "efficientnet_b0",
        "minilm",
        "dinov2",
        "whisper_encoder",
    ),
)
OTHER_SETS = {
    "awkward": "awkward sizes",
    "forms": "other types, layouts and fused forms",
    "edges": "narrow and single rows, and Pow",
}
THREADS = [1, 2]


def table(header: str, rows: Iterable[str]) -> str:
    return "\n".join([f"| {header} |", "|---|" + "--:|" * header.count("|"), *rows])


def machine() -> str:
    system = describe_system()
    commit = subprocess.check_output(["git", "log", "-1", "--format=%h"], cwd=PAGE.parent, text=True).strip()
    versions = (f"{name} {metadata.version(name.lower())}" for name in ("onnxruntime", "OpenVINO", "torch"))
    machine = f"{system['processor']} with {system['isa']}, {len(_timing.cores())} cores"
    return f"{machine}; {', '.join(versions)}; commit {commit}."


def models(folder: Path) -> str:
    rows = (whole_models.measure(name, folder, THREADS, seconds=3) for name in MODELS)
    return table(whole_models.HEADER, rows)


def threads(folder: Path) -> str:
    counts = [2, 4, 8, 16]
    rows = (
        longest_path.measure(name, folder, counts)
        for name in ("ddpm", "vae_decoder", "resnet_50", "dinov2", "whisper_encoder")
    )
    return table(f"model | {' | '.join(map(str, counts))}", rows)


def kernels() -> str:
    def row(label: str, cases: Iterable[norms.Case]) -> str:
        results = [[norms.measure(case, _timing.cores(n), list(norms.PEERS), 7) for case in cases] for n in THREADS]
        cells = (
            " / ".join(f"{statistics.geometric_mean(r[key] for r in each if key in r):.2f}" for each in results)
            for key in ("stock/ours", "peer/ours", "ours/copy")
        )
        return f"| {label} | {' | '.join(cells)} |"

    rows = [row(str(case), [case]) for case in SETS["main"]]
    rows += [row(f"{len(SETS[name])} {title}", SETS[name]) for name, title in OTHER_SETS.items()]
    return table("case | stock ÷ ortnorm | fastest peer ÷ ortnorm | ortnorm ÷ copy", rows)


def starting(folder: Path) -> str:
    rows = []
    for name in ("ddpm", "vae_decoder", "kokoro", "minilm"):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            path = loading.prepare(name, folder, Path(scratch))["inside"]
            figures = loading.measure(path, Path(scratch, "feeds.npz"), threads=2, repeats=5)
            rows.append(f"| {whole_models.models.MODELS[name].title} | {figures} |")
    return table("model | seconds | peak, MB", rows)


def files(folder: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        block = rewriting.BLOCKS["transformer layers"]
        small, large = (rewriting.measure(block, nodes, Path(scratch)) for nodes in (6_250, 50_000))
    shares = (without_plugin.measure(name, folder, seconds=3) for name in ("ddpm", "densenet121"))
    optimized = " and ".join(row.split("|")[2].strip() for row in shares)
    return (
        f"`optimize` takes {small} a node, on 6,250 nodes of transformer layers, and {large} on 50,000.\n"
        f"Without the plugin, the optimized DDPM and DenseNet-121 run at {optimized} of the original's speed."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    _timing.keep_freed_memory()
    onnxruntime.set_default_logger_severity(3)
    figures = {
        "machine": machine(),
        "starting": starting(folder),
        "files": files(folder),
        "threads": threads(folder),
        "models": models(folder),
        "precisions": table(
            precisions.HEADER, (precisions.measure(name, folder, threads=2, seconds=3) for name in MODELS)
        ),
        "fidelity": table(fidelity.HEADER, fidelity.measure(folder)),
        "kernels": kernels(),
    }
    marked = r"(<!-- (\w+) -->\n).*?(<!-- /\2 -->)"
    text = re.sub(
        marked, lambda match: f"{match[1]}\n{figures[match[2]]}\n\n{match[3]}", PAGE.read_text("utf-8"), flags=re.DOTALL
    )
    PAGE.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
