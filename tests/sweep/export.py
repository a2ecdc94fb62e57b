"""Exports the sweep's architectures, with seeded weights, and skips those that FOLDER has already.

python -m sweep.export FOLDER [PATTERN ...]

Each export is NAME__FORM.onnx, with inputs in NAME__FORM.npz as RUN/in/INPUT. A FORM is the exporter (ts or dy), s or d
for static or dynamic sizes, and h for float16.
"""

from __future__ import annotations

import argparse
import contextlib
import fnmatch
import io
import logging
import signal
import tempfile
import time
import warnings
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from sweep.catalogue import ARCHITECTURES, Architecture

# Every architecture is exported twice. The second exporter takes ten times as long, so it has a third of them.
_FORMS = (
    *(("tsd", "dys"), ("tss", "dyd"), ("tsd", "tss"), ("tsd", "tssh"), ("tss", "tsdh"), ("tsd", "tss")),
    *(("tsd", "dysh"), ("tss", "dyd"), ("tsd", "tss"), ("tsd", "tss"), ("tss", "tsdh"), ("tsd", "tss")),
)
_MOST_SECONDS = 90  # Of processor time. torch.export can take hours over the dynamic sizes of a deep network.
_PRODUCTS = (nn.Linear, nn.modules.conv._ConvNd)


class _TooSlow(BaseException):
    """The exporter would catch an Exception, and try another way."""


def _give_up(*_: object) -> None:
    raise _TooSlow(f"it took over {_MOST_SECONDS} s")


class _Wrapper(nn.Module):
    """Takes the inputs as one list, and gives the first few float tensors of the result."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.module, self._architecture = architecture.build(), architecture

    def forward(self, inputs: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        named = dict(zip(self._architecture.inputs, inputs, strict=True))
        return tuple(_tensors(self._architecture.call(self.module, **named)))[:3]


def _tensors(result: Any) -> Iterator[torch.Tensor]:
    if isinstance(result, torch.Tensor) and result.is_floating_point():
        yield result
    elif isinstance(result, Mapping | list | tuple):
        for part in result.values() if isinstance(result, Mapping) else result:
            yield from _tensors(part)


def _inputs(architecture: Architecture, batch: int, *, other: bool = False) -> list[torch.Tensor]:
    shapes = [(spec, (batch, *((other and spec.other) or spec.shape))) for spec in architecture.inputs.values()]
    return [torch.randint(1, spec.below, shape) if spec.below else torch.randn(shape) for spec, shape in shapes]


def _calibrate(model: nn.Module, inputs: list[torch.Tensor]) -> None:
    """Makes every layer count, and keeps activations near 1 at any depth.

    Libraries start gains at 0 or 1 and biases at 0, which would hide a wrong branch or a swapped parameter.
    """
    for name, parameter in model.named_parameters():
        if parameter.min() == parameter.max():
            is_shift = "bias" in name or (parameter.ndim > 1 and parameter.max() == 0)
            parameter.copy_(0.1 * torch.randn_like(parameter) if is_shift else 0.4 + 0.4 * torch.rand_like(parameter))

    def measure(norm: Any, arguments: tuple[torch.Tensor, ...]) -> None:
        # A few samples of a small plane give poor statistics, so each channel's are drawn towards those of all.
        values = arguments[0].transpose(0, 1).flatten(1)
        norm.running_mean.copy_(values.mean(1) / 2)
        squares = (values - norm.running_mean[:, None]).square().mean(1)
        norm.running_var.copy_((squares + squares.mean()) / 2)

    def rescale(layer: Any, _: object, result: torch.Tensor) -> torch.Tensor:
        factor = 0.7 / result.square().mean().sqrt().clamp(1e-6)
        for parameter in (layer.weight, layer.bias):
            if isinstance(parameter, nn.Parameter):
                parameter.mul_(factor)
        return result * factor

    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            if getattr(module, "running_var", None) is not None:
                hooks.enter_context(module.register_forward_pre_hook(measure))
            elif type(module).__module__.startswith("torch.") and isinstance(module, _PRODUCTS):
                hooks.enter_context(module.register_forward_hook(rescale))
        model(inputs)


@torch.no_grad()
def export(name: str, form: str, path: Path) -> None:
    architecture = ARCHITECTURES[name]
    torch.manual_seed(0)
    model = _Wrapper(architecture).eval()
    _calibrate(model, _inputs(architecture, 4))
    is_dynamic = form[2] == "d"
    runs = [_inputs(architecture, 2 if is_dynamic else 1)]  # torch.export takes a size of 1 to be fixed.
    if is_dynamic:  # A trace may have fixed a spatial size without saying so, so one run changes the batch alone.
        runs += [_inputs(architecture, 1, other=True), _inputs(architecture, 3)]
    if form.endswith("h"):
        model, runs = model.half(), [[x.half() if x.is_floating_point() else x for x in run] for run in runs]

    axes = [
        {axis: f"size{axis}" for axis, sizes in enumerate(zip(a.shape, b.shape, strict=True)) if len({*sizes}) > 1}
        for a, b in zip(runs[0], runs[1 if is_dynamic else 0], strict=True)
    ]
    names = list(architecture.inputs)
    how: dict[str, Any] = {"dynamo": False, "opset_version": 17, "dynamic_axes": dict(zip(names, axes, strict=True))}
    if form.startswith("dy"):
        shapes = [dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes]
        how = {"external_data": False, "verbose": False, "dynamic_shapes": (shapes,)}
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:  # An interrupted export leaves no half model.
        torch.onnx.export(model, (runs[0],), draft := Path(scratch, path.name), input_names=names, **how)
        feeds = {f"{n}/in/{key}": x.numpy() for n, run in enumerate(runs) for key, x in zip(names, run, strict=True)}
        np.savez(path.with_suffix(".npz"), **feeds)
        draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of architectures, such as 'monai.*'")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    torch.set_num_threads(1)
    signal.signal(signal.SIGPROF, _give_up)
    for name in ARCHITECTURES:
        if not any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns):
            continue
        forms = list(_FORMS[zlib.crc32(name.encode()) % len(_FORMS)])
        for form in forms:
            path = arguments.folder / f"{name}__{form}.onnx"
            failure, start = path.with_suffix(".failed"), time.monotonic()
            if not path.exists() and not failure.exists():
                signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS)
                try:
                    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                        export(name, form, path)
                except (Exception, _TooSlow) as error:
                    failure.write_text(f"{type(error).__name__}: {error}")
                signal.setitimer(signal.ITIMER_PROF, 0)
                print(f"{path.stem}: {'not ' * failure.exists()}exported, {time.monotonic() - start:.0f} s", flush=True)
            if failure.exists() and "dys" not in forms:  # PyTorch exports the most in that form.
                forms.append("dys")


if __name__ == "__main__":
    main()
