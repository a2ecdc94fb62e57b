"""The rewrite that a session makes of its model."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import onnxruntime

from ortnorm import _files, fusion, lowering
from ortnorm._choices import Settings
from ortnorm._errors import about
from ortnorm._graph import collector_paused, scopes
from ortnorm._ops import DOMAIN, PRODUCT_OPS
from ortnorm._options import config_entry, prepacks
from ortnorm._report import Report
from ortnorm._session import _replaced, _standard, _stock
from ortnorm._session._providers import Device
from ortnorm._session._supplied import Supplied

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_DATA_FOLDER_WITH_A_PATH = (1, 28)  # An older onnxruntime reads the entry only for a model in memory.


@contextlib.contextmanager
def rewritten(
    original: _files.Source,
    options: onnxruntime.SessionOptions,
    device: Device,
    *,
    fuses: bool,
    settings: Settings,
    standard_nodes: Literal["none", "most", "all"],
) -> Iterator[tuple[str | bytes, Report]]:
    """The model to start a session on, within the block. It is `original` itself if that is as good."""
    supplied, report = Supplied(options), Report()
    with _files.Stage(_data_folder(original, options), is_saved=bool(options.optimized_model_filepath)) as stage:
        with collector_paused():
            source = stage.load(original, supplied.has_data)
            changed = device is not Device.OTHER and _replaced.make_inputs(source, supplied)
            if fuses:
                report, has_fused = rewrite(source, device, settings, settings.matmuls or prepacks(options))
                changed |= has_fused
            else:
                with about(source.label):
                    report = report if standard_nodes == "none" else fusion.scan(source.model)
                    fusion.set_precision(source.model, settings.precision, report)
                    if report.changed:  # An older file's functions do not declare the attribute.
                        lowering.attach_functions(source.model)
                        changed = True
            if standard_nodes != "none":
                with about(source.label):
                    changed |= _standard.serve(source.model, everything=standard_nodes == "all")
            model = original if isinstance(original, str | bytes) and not changed else stage.hand_over(source)
        try:
            yield model, report
        except Exception as error:
            if isinstance(model, str) and _stock.is_native(error):
                raise type(error)(str(error).replace(model, source.label)) from None
            raise
        if model is not original:
            with about(source.label):
                source.check_data()


def _data_folder(original: _files.Source, options: onnxruntime.SessionOptions) -> Path | None:
    """Never set this entry: it would stay for the options' next model."""
    folder = config_entry(options, _DATA_FOLDER)
    is_ignored = isinstance(original, str) and _stock.version() < _DATA_FOLDER_WITH_A_PATH
    return Path(folder) if folder and not is_ignored else None


def rewrite(source: _files.Loaded, device: Device, settings: Settings, may_pack: bool) -> tuple[Report, bool]:
    """Fuses, or else clears the model of our nodes, which would run on the CPU. Also says whether it changed.

    Without `may_pack`, the matrix products that the model has fused already go back to onnxruntime.
    """
    model = source.model
    with about(source.label):
        if device is Device.OTHER:
            has_our_nodes = DOMAIN in model.opset_imports
            if has_our_nodes:
                lowering.to_onnx(model)
            return fusion.scan(model), has_our_nodes
        ours = (node.op_type for scope in scopes(model) for node in scope.all_nodes() if node.domain == DOMAIN)
        must_split = settings.for_gpu or not (may_pack or PRODUCT_OPS.isdisjoint(ours))
        is_split = must_split and lowering.split_convolutions(model)
        report = fusion.fuse(
            model,
            convolutions=settings.convolutions,
            matmuls=settings.matmuls,
            for_gpu=settings.for_gpu,
            precision=settings.precision,
        )
        # onnxruntime cannot infer types through a function that holds one of our nodes; attaching inlines it.
        nodes = (node for function in model.functions.values() for node in function.all_nodes())
        changed = is_split or report.changed or any(node.domain == DOMAIN for node in nodes)
        if changed:
            lowering.attach_functions(model)
        return report, changed
