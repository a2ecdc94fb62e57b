"""Running two sessions on the same inputs, and judging their outputs."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

from ortnorm._choices import Precision
from ortnorm._cli._inputs import Feeds
from ortnorm._cli._terminal import Terminal
from ortnorm._errors import ModelError
from ortnorm._register import register

CPU = ["CPUExecutionProvider"]
FATAL_ONLY = 4
"""A log level. onnxruntime would print each error that it also raises."""

Outputs = dict[str, Any]

_BFLOAT16 = "tensor(bfloat16)"
_LAST_BITS = 3


@contextlib.contextmanager
def failing_as(what: str) -> Iterator[None]:
    """Makes a refusal of any error from onnxruntime, whose errors have no base class of their own."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"{what}: {error}") from error


def quiet_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    return options


def start_as_written(model: str | Path | bytes) -> onnxruntime.InferenceSession:
    """Node by node: onnxruntime's own fusions get some models wrong."""
    options = quiet_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, CPU)


def start_with_kernels(model: str | Path | bytes, precision: Precision | None = None) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model, register(quiet_options(), precision=precision), CPU)


def caller(session: onnxruntime.InferenceSession, feeds: Feeds) -> Callable[[], list[Any]]:
    """A function that runs the session once. onnxruntime takes and gives bfloat16 only as an OrtValue."""
    if all(value.type != _BFLOAT16 for value in (*session.get_inputs(), *session.get_outputs())):
        return functools.partial(session.run, None, feeds)
    values = {name: _to_value(array) for name, array in feeds.items()}
    return lambda: [_to_array(value) for value in session.run_with_ort_values(None, values)]


def _to_value(array: Any) -> onnxruntime.OrtValue:
    if array.dtype != ml_dtypes.bfloat16:
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    bits = np.asarray(array, order="C").view(np.uint16)
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)


def _to_array(value: onnxruntime.OrtValue) -> Any:
    if value.data_type() != _BFLOAT16:
        return value.numpy()
    content = ctypes.string_at(value.data_ptr(), 2 * math.prod(value.shape()))
    return np.frombuffer(content, ml_dtypes.bfloat16).reshape(value.shape())


def outputs_of(session: onnxruntime.InferenceSession, feeds: Feeds) -> Outputs:
    """The model may have been converted to float16, inputs and all."""
    narrow = {value.name for value in session.get_inputs() if value.type == "tensor(float16)"}
    feeds = {name: x.astype(np.float16) if name in narrow else x for name, x in feeds.items()}
    return dict(zip((output.name for output in session.get_outputs()), caller(session, feeds)(), strict=True))


class Difference(NamedTuple):
    error: float
    """max|got - want| / max(1, max|want|); infinite where that is no measure, and then there is a note."""
    note: str = ""


def difference(got: Any, want: Any) -> Difference:
    """Of two outputs: tensors, or sequences or maps of them."""
    if isinstance(want, dict) and isinstance(got, dict) and got.keys() == want.keys():
        return difference(np.array([got[key] for key in want]), np.array(list(want.values())))
    if isinstance(want, list) and isinstance(got, list) and len(got) == len(want):
        return max(map(difference, got, want), default=Difference(0.0))
    if not (isinstance(want, np.ndarray) and isinstance(got, np.ndarray)):
        return Difference(0.0) if got is want else Difference(math.inf, "its kind, length or keys differ")
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return Difference(math.inf, f"is {got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}")
    if want.dtype.kind != "f" and want.dtype != ml_dtypes.bfloat16:
        wrong = np.count_nonzero(got != want)
        return Difference(math.inf, f"{wrong:,} of {want.size:,} values differ") if wrong else Difference(0.0)
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return Difference(math.inf, "the original has NaN or infinity where this does not")
    if not np.isfinite(got[finite]).all():
        return Difference(math.inf, "has NaN or infinity where the original does not")
    error = np.abs(got[finite] - want[finite]).max(initial=0) / np.abs(want[finite]).max(initial=1)
    return Difference(float(error), "" if finite.all() else "both have NaN or infinity, in the same places")


class Distance(NamedTuple):
    """Between two runs' outputs, each figure at its worst output."""

    error: float
    """As in Difference."""
    relative_l2: float
    """|got - want| / |want|, over the finite values of a floating-point tensor."""


def distance(got: Outputs, want: Outputs) -> Distance:
    relative = [0.0]
    for name, expected in want.items():
        if isinstance(expected, np.ndarray) and (expected.dtype.kind == "f" or expected.dtype == ml_dtypes.bfloat16):
            if math.isinf(difference(got.get(name), expected).error):
                return Distance(math.inf, math.inf)
            ours, theirs = (x.astype(np.float64)[np.isfinite(expected)] for x in (got[name], expected))
            relative.append(float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1)))
    return Distance(difference(got, want).error, max(relative))


def _widened(got: Any, want: Any) -> Any:
    """A conversion to float16 may have retyped the outputs too."""
    is_narrowed = getattr(got, "dtype", None) == np.float16 and getattr(want, "dtype", None) == np.float32
    return got.astype(np.float32) if is_narrowed else got


class Comparison:
    """Holds `got` against `want`.

    Args:
        nudge: Gives `want` again, after a change in the last bit. A vocoder that takes the phase of near-silence, for
            one, magnifies any rounding to the size of its output.
        trial: How the inputs differ from the plain ones.
        is_quantized: A last bit then moves values by whole steps, so what it does is the measure of a right result.
    """

    def __init__(
        self,
        got: Outputs,
        want: Outputs,
        tolerance: float,
        nudge: Callable[[], Outputs],
        trial: str = "",
        is_quantized: bool = False,
    ) -> None:
        self._trial = trial
        self.outputs = {
            name: difference(_widened(got[name], want[name]), want[name])
            if name in got and name in want
            else Difference(math.inf, "only one of the models has it")
            for name in {**want, **got}
        }
        self.error = max((output.error for output in self.outputs.values()), default=0.0)
        moved = difference(list(nudge().values()), list(want.values())).error if self.error > tolerance else math.inf
        self.sensitivity = moved if math.isfinite(moved) else None
        self.tolerance = max(tolerance, _LAST_BITS * (self.sensitivity or 0)) if is_quantized else tolerance
        self._is_widened = self.tolerance > tolerance
        self.ok = self.error <= self.tolerance

    def to_dict(self) -> dict[str, Any]:
        outputs = [
            {
                "name": name,
                "error": error if math.isfinite(error) else None,
                "ok": error <= self.tolerance,
                "note": note,
            }
            for name, (error, note) in self.outputs.items()
        ]
        return {
            "ok": self.ok,
            "tolerance": self.tolerance,
            "sensitivity": self.sensitivity,
            "trial": self._trial,
            "outputs": outputs,
        }

    def show(self, terminal: Terminal, *, every_output: bool) -> None:
        rows = [
            (name, f"{error:.1e}", "ok" if error <= self.tolerance else "DIFFERS", note)
            for name, (error, note) in self.outputs.items()
            if every_output or error > self.tolerance
        ]
        if rows:
            terminal.line()
        terminal.table("Outputs", ("name", ">error", "verdict", "note"), rows)
        verdict, style = ("match", "green") if self.ok else ("DIFFER", "bold red")
        heading = f"Outputs {verdict} {self._trial}".rstrip()
        terminal.line(f"{heading}: error {self.error:.1e}, tolerance {self.tolerance:.2g}.", style)
        if self._is_widened:
            terminal.line(
                f"The model is quantized, and a last-bit change moves stock's outputs by {self.sensitivity:.1e}. "
                f"The tolerance is {_LAST_BITS} times that."
            )
        elif self.sensitivity is not None and self.sensitivity > self.tolerance:
            terminal.line(
                f"The original itself moves by {self.sensitivity:.1e} when its weights and inputs change in the last "
                "bit, so a right result may differ too."
            )
