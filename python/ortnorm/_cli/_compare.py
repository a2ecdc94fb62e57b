"""Running two sessions on the same inputs, and judging their outputs."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

from ortnorm._cli._inputs import Feeds
from ortnorm._cli._terminal import Terminal
from ortnorm._errors import ModelError

FATAL_ONLY = 4
"""A log level. onnxruntime would print each error that it also raises."""

_BFLOAT16 = "tensor(bfloat16)"


@contextlib.contextmanager
def failing_as(what: str) -> Iterator[None]:
    """Makes a refusal of any error from onnxruntime, whose errors have no base class of their own."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"{what}: {error}") from error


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


def outputs_of(session: onnxruntime.InferenceSession, feeds: Feeds) -> dict[str, Any]:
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


def _sensitivity(original: onnxruntime.InferenceSession, feeds: Feeds, want: Mapping[str, Any]) -> float | None:
    """How far the original's own outputs move when its float inputs change in the last bit.

    A vocoder that takes the phase of near-silence, for one, magnifies any rounding to the size of its output.
    """
    nudged = {name: np.asarray(np.nextafter(x, x.dtype.type(0))) for name, x in feeds.items() if x.dtype.kind == "f"}
    moved = difference(list(outputs_of(original, feeds | nudged).values()), list(want.values())).error
    return moved if math.isfinite(moved) else None


class Comparison:
    """Runs `original` on `feeds`, and holds `got` against its outputs."""

    def __init__(
        self, got: Mapping[str, Any], original: onnxruntime.InferenceSession, feeds: Feeds, tolerance: float
    ) -> None:
        want = outputs_of(original, feeds)
        self.shapes = {name: list(array.shape) for name, array in feeds.items()}
        self.tolerance = tolerance
        self.outputs = {
            name: difference(got[name], want[name])
            if name in got and name in want
            else Difference(math.inf, "only one of the models has it")
            for name in {**want, **got}
        }
        self.error = max((output.error for output in self.outputs.values()), default=0.0)
        self.ok = self.error <= tolerance
        self.sensitivity = None if self.ok else _sensitivity(original, feeds, want)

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
            "inputs": self.shapes,
            "outputs": outputs,
        }

    def show(self, terminal: Terminal, *, every_output: bool) -> None:
        terminal.line(f"Inputs: {', '.join(f'{name} {shape}' for name, shape in self.shapes.items()) or 'none'}")
        rows = [
            (name, f"{error:.1e}", "ok" if error <= self.tolerance else "DIFFERS", note)
            for name, (error, note) in self.outputs.items()
            if every_output or error > self.tolerance
        ]
        if rows:
            terminal.line()
        terminal.table("Outputs", ("name", ">error", "verdict", "note"), rows)
        verdict, style = ("match", "green") if self.ok else ("DIFFER", "bold red")
        terminal.line(f"Outputs {verdict}: error {self.error:.1e}, tolerance {self.tolerance:g}.", style)
        if self.sensitivity is not None and self.sensitivity > self.tolerance:
            terminal.line(
                f"The original itself moves by {self.sensitivity:.1e} when its inputs change in the last bit, "
                "so on these inputs even a right result may differ."
            )
