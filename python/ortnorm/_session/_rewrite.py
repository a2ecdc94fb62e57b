"""The rewrite that a session makes of its model."""

from __future__ import annotations

from ortnorm import _files, fusion, lowering
from ortnorm._errors import about
from ortnorm._ops import DOMAIN
from ortnorm._report import Report
from ortnorm._session._providers import Device


def rewrite(source: _files.Loaded, device: Device, convolutions: bool) -> tuple[Report, bool]:
    """Fuses, or else clears the model of our nodes, which would run on the CPU. Also says whether it changed."""
    model = source.model
    with about(source.label):
        if device is Device.OTHER:
            has_our_nodes = DOMAIN in model.opset_imports
            if has_our_nodes:
                lowering.to_onnx(model)
            return fusion.scan(model), has_our_nodes
        on_cpu = device is Device.CPU
        is_split = not on_cpu and lowering.split_convolutions(model)
        report = fusion.fuse(model, convolutions=convolutions and on_cpu, for_gpu=not on_cpu)
        # onnxruntime cannot infer types through a function that holds one of our nodes; attaching inlines it.
        nodes = (node for function in model.functions.values() for node in function.all_nodes())
        changed = is_split or report.changed or any(node.domain == DOMAIN for node in nodes)
        if changed:
            lowering.attach_functions(model)
        return report, changed
