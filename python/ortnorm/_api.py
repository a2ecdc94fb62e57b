"""`optimize` and `lower`: load, rewrite, save."""

from __future__ import annotations

import dataclasses
import functools
import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import onnx_ir as ir

from ortnorm import _files, _stamp, fusion, lowering
from ortnorm._choices import Choices, Precision, checked_precision
from ortnorm._errors import about
from ortnorm._graph import collector_paused
from ortnorm._ops import CPU_OPS, DOMAIN, PRODUCT_OPS
from ortnorm._report import Report
from ortnorm._version import __version__

__all__ = ["Lowered", "LoweringReport", "Optimized", "Progress", "lower", "optimize", "rewrite_for_file"]

Progress = Callable[[str, int, int], None]
"""Receives a stage's name, how much of it is done, and how much there is."""

_GPU_PROVIDERS = frozenset(
    f"{name}ExecutionProvider" for name in ("CUDA", "Tensorrt", "NvTensorRTRTX", "ROCM", "MIGraphX", "Dml", "WebGpu")
)


class Optimized(NamedTuple):
    model: Any
    """An `onnx.ModelProto`, or an `onnx_ir.Model` if one came in."""
    report: Report


@dataclasses.dataclass(frozen=True)
class LoweringReport:
    lowered: dict[str, int]
    """How many nodes were replaced, by op type."""
    custom_calls: tuple[lowering.CustomCall, ...] = ()
    """The nodes that stayed a `stablehlo.custom_call`, each with its reason."""

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, ready for `json.dumps`."""
        return {"lowered": dict(self.lowered), "custom_calls": [call._asdict() for call in self.custom_calls]}


class Lowered(NamedTuple):
    model: Any
    """An `onnx.ModelProto`, an `onnx_ir.Model` if one came in, or the text of a StableHLO module."""
    report: LoweringReport


@collector_paused()
def optimize(
    model: _files.Source,
    output: str | os.PathLike[str] | None = None,
    *,
    convolutions: bool | None = None,
    matmuls: bool | None = None,
    precision: Precision | None = None,
    progress: Progress | None = None,
) -> Optimized:
    """Replaces norms, convolutions and matrix products by `ai.ortnorm` nodes. The result also runs without the plugin.

    Args:
        model: A path, the bytes of a file, an `onnx.ModelProto` or an `onnx_ir.Model`. It is never modified,
            unless `output` names the same file.
        output: Where to write the result, atomically. External weights are copied to OUTPUT.data.
        convolutions: Whether to take convolutions too, into nodes that only the CPU runs. By default they are taken
            unless the installed onnxruntime has a GPU provider.
        matmuls: The same for matrix products and attention. By default they are taken if convolutions are. True for
            either means that the file is for the CPU.
        precision: "fast" lets nodes multiply in 16 bits, and "full" forbids it. Either also holds for the nodes that
            the model already has. By default those stay as written, and new ones are "full".
        progress: Called now and then with a stage's name, how much of it is done, and how much there is.

    Raises:
        ValueError: An argument, the model or a file cannot be used. The message is one line that names the cause.
    """
    choices = Choices(convolutions, matmuls, checked_precision(precision))
    progress = progress or _quiet
    target = None if output is None else Path(output)
    progress("reading", 0, 1)
    source = _files.load(model)
    with about(source.label):
        report = rewrite_for_file(source, choices, progress)
        lowering.attach_functions(source.model)
    for warning in report.warnings:
        warnings.warn(warning, stacklevel=3)
    return Optimized(_deliver(source, target, isinstance(model, ir.Model), progress), report)


def rewrite_for_file(source: _files.Loaded, choices: Choices, progress: Progress) -> Report:
    """A file is taken to be for the installed onnxruntime, unless it is to have nodes that need the CPU."""
    settings = choices.settle(for_gpu=not choices.need_the_cpu and _has_gpu_provider())
    model = source.model
    report = fusion.fuse(
        model,
        convolutions=settings.convolutions,
        matmuls=settings.matmuls,
        for_gpu=settings.for_gpu,
        precision=settings.precision,
        is_repeat=source.stamp is not None and source.stamp.matches(__version__, settings),
        progress=functools.partial(progress, "fusing"),
    )
    # A session with these settings has work left if the model came with nodes that it may have to split.
    to_split = CPU_OPS if settings.for_gpu else frozenset() if settings.matmuls else PRODUCT_OPS
    if not any(node.domain == DOMAIN and node.op_type in to_split for node in model.graph.all_nodes()):
        model.metadata_props[_stamp.KEY] = _stamp.Stamp.of(__version__, settings, report).entry()
    return report


def _has_gpu_provider() -> bool:
    import onnxruntime

    return not _GPU_PROVIDERS.isdisjoint(onnxruntime.get_available_providers())


def lower(
    model: _files.Source,
    output: str | os.PathLike[str] | None = None,
    *,
    to: Literal["onnx", "stablehlo"] = "onnx",
    expand: bool = False,
    strict: bool = False,
    shapes: Mapping[str, Sequence[int]] | None = None,
    progress: Progress | None = None,
) -> Lowered:
    """Turns `ai.ortnorm` nodes back into standard ONNX, or the whole model into a StableHLO module.

    Args:
        model: As for `optimize`.
        output: As for `optimize`.
        to: The language of the result.
        expand: ONNX only. Writes primitives alone, also for standard GroupNormalization and LayerNormalization.
        strict: StableHLO only. A node that cannot be converted is an error, not a custom call.
        shapes: StableHLO only. Static shapes for inputs, by name.
        progress: As for `optimize`.

    Raises:
        ValueError: The arguments, the model or a file cannot be used.
    """
    if to not in ("onnx", "stablehlo"):
        raise ValueError(f"cannot lower to {to!r}; the choices are 'onnx' and 'stablehlo'")
    if to == "onnx" and (strict or shapes):
        raise ValueError("strict and shapes apply only when lowering to StableHLO")
    if to == "stablehlo" and expand:
        raise ValueError("expand applies only when lowering to ONNX")
    progress = progress or _quiet
    target = None if output is None else Path(output)
    progress("reading", 0, 1)
    source = _files.load(model)
    progress("lowering", 0, 1)
    if to == "stablehlo":
        return _to_stablehlo(source, target, strict, shapes)
    before = _count_norms(source.model, standard=expand)
    with about(source.label):
        lowering.to_onnx(source.model, expand=expand)
    return Lowered(_deliver(source, target, isinstance(model, ir.Model), progress), LoweringReport(before))


def _to_stablehlo(
    source: _files.Loaded, target: Path | None, strict: bool, shapes: Mapping[str, Sequence[int]] | None
) -> Lowered:
    with about(source.label):
        fuse_norms = functools.partial(fusion.fuse, convolutions=False, matmuls=False, precision="full")
        fuse_norms(source.model)  # So that every spelling of a norm reaches the writer as one node.
        lowered = _count_norms(source.model, standard=False)
        text, custom_calls = lowering.to_stablehlo(source.model, strict=strict, shapes=shapes, prepare=fuse_norms)
    if target is not None:
        _files.save_text(text, target, source)
    return Lowered(text, LoweringReport(lowered, custom_calls))


def _count_norms(model: ir.Model, *, standard: bool) -> dict[str, int]:
    also = ("GroupNormalization", "LayerNormalization") if standard else ()
    bodies = [model.graph, *(function.graph for function in model.functions.values() if function.domain != DOMAIN)]
    nodes = (node for body in bodies for node in body.all_nodes())
    return dict(Counter(n.op_type for n in nodes if n.domain == DOMAIN or (not n.domain and n.op_type in also)))


def _deliver(source: _files.Loaded, target: Path | None, as_ir: bool, progress: Progress) -> Any:
    """Writes the model if there is a target, and gives it in the form that the caller gets back."""
    if target is None and as_ir:
        return source.model
    progress("writing", 0, 1)
    proto = source.to_proto()
    if target is not None:
        _files.save(proto, target, source, functools.partial(progress, "writing"))
        return _files.to_ir(proto, target.parent) if as_ir else proto
    if _files.fits_in_one_file(proto):
        _files.read_weights(proto, source)  # A ModelProto knows no folder, so alone it must hold its weights.
    _stamp.seal(proto)
    return proto


def _quiet(stage: str, done: int, total: int) -> None:
    pass
