"""`ortnorm info`."""

from __future__ import annotations

import argparse
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import onnxruntime

import ortnorm
from ortnorm import _core
from ortnorm._cli._terminal import Terminal

_RUNTIMES = ("onnxruntime", "onnxruntime-gpu")


def describe_system() -> dict[str, Any]:
    """What a bug report needs."""
    versions = {
        "ortnorm": ortnorm.__version__,
        "python": platform.python_version(),
        "onnxruntime": onnxruntime.__version__,
        **{name: _version(name) for name in ("onnx", "onnx-ir", "numpy", "onnxruntime-extensions")},
    }
    return {"versions": versions, "platform": platform.platform(), "processor": _processor(), "isa": _core.isa()}


def run(arguments: argparse.Namespace, terminal: Terminal) -> int:
    system, isas = describe_system(), _core.available_isas()
    cuda_built, devices = _core.cuda_built(), _core.cuda_device_count()
    providers = onnxruntime.get_available_providers()
    library = ortnorm.get_library_path()

    warnings = []
    if all(map(_version, _RUNTIMES)):
        warnings.append(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files; "
            "uninstall both, then install the one that you want"
        )
    if "CUDAExecutionProvider" in providers and not cuda_built:
        warnings.append("onnxruntime offers CUDA, but ortnorm was built without it, so nothing is fused on a GPU")
    if cuda_built:
        warnings += filter(None, map(_core.cuda_obstacle, range(devices)))
    for warning in warnings:
        terminal.warn(warning)

    terminal.data(
        {
            **system,
            "available_isas": isas,
            "cuda_built": cuda_built,
            "cuda_devices": devices,
            "providers": providers,
            "library_path": library,
            "warnings": warnings,
        }
    )
    facts = {
        **{name: version or "not installed" for name, version in system["versions"].items()},
        "platform": system["platform"],
        "processor": system["processor"],
        "instruction set": f"{system['isa']} (available: {', '.join(isas)})",
        "CUDA": f"built, devices: {devices}" if cuda_built else "not built",
        "providers": ", ".join(providers),
        "library": library,
    }
    width = max(map(len, facts))
    for name, value in facts.items():
        terminal.line(f"{name:{width}}  {value}")
    return 0


def _processor() -> str:
    """On Linux, `platform` gives no more than the architecture."""
    listing = Path("/proc/cpuinfo")
    name = listing.exists() and re.search(r"^model name\s*: (.+)$", listing.read_text(), re.MULTILINE)
    return name[1] if name else platform.processor() or platform.machine()


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
