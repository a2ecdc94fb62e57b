"""MLIR's spelling of types, constants, strings and attributes."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir

TOKEN = "!stablehlo.token"

ELEMENT_TYPES = {
    ir.DataType.BOOL: "i1",
    ir.DataType.INT4: "i4",
    ir.DataType.INT8: "i8",
    ir.DataType.INT16: "i16",
    ir.DataType.INT32: "i32",
    ir.DataType.INT64: "i64",
    ir.DataType.UINT4: "ui4",
    ir.DataType.UINT8: "ui8",
    ir.DataType.UINT16: "ui16",
    ir.DataType.UINT32: "ui32",
    ir.DataType.UINT64: "ui64",
    ir.DataType.FLOAT8E4M3FN: "f8E4M3FN",
    ir.DataType.FLOAT8E4M3FNUZ: "f8E4M3FNUZ",
    ir.DataType.FLOAT8E5M2: "f8E5M2",
    ir.DataType.FLOAT8E5M2FNUZ: "f8E5M2FNUZ",
    ir.DataType.FLOAT16: "f16",
    ir.DataType.BFLOAT16: "bf16",
    ir.DataType.FLOAT: "f32",
    ir.DataType.DOUBLE: "f64",
    ir.DataType.COMPLEX64: "complex<f32>",
    ir.DataType.COMPLEX128: "complex<f64>",
}


def tensor_type(dtype: ir.DataType, sizes: Iterable[object] | None) -> str:
    """Any size but an int is dynamic. What StableHLO has no type for, such as strings, is a token."""
    if dtype not in ELEMENT_TYPES:
        return TOKEN
    shape = "*x" if sizes is None else "".join(f"{size}x" if isinstance(size, int) else "?x" for size in sizes)
    return f"tensor<{shape}{ELEMENT_TYPES[dtype]}>"


def dense(array: npt.NDArray[Any], dtype: ir.DataType) -> str:
    """A constant with its type. Floats are written as their bits, which keeps every digit, infinity and NaN."""
    if array.size == 0:
        literal = ""
    elif dtype == ir.DataType.BOOL:
        literal = str(array.tolist()).lower()
    elif dtype.is_integer() and (array.size <= 64 or dtype.bitwidth < 8):
        literal = str((array.astype(np.int8) if dtype.bitwidth < 8 else array).tolist())
    else:
        literal = f'"0x{array.tobytes().hex().upper()}"'
    return f"dense<{literal}> : {tensor_type(dtype, array.shape)}"


def string(text: str | bytes) -> str:
    """A literal of printable ASCII alone, whatever `text` holds."""
    data = text.encode("utf-8", "backslashreplace") if isinstance(text, str) else text
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data) + '"'


def float32(value: float) -> str:
    with np.errstate(over="ignore"):
        rounded = np.float32(value)
    if np.isfinite(rounded):
        return f"{np.format_float_scientific(rounded, trim='0')} : f32"
    return f"0x{struct.pack('>f', rounded).hex().upper()} : f32"


def integers(values: Iterable[int]) -> str:
    listed = ", ".join(map(str, values))
    return f"array<i64: {listed}>" if listed else "array<i64>"


def attribute(attr: ir.Attr) -> str:
    """An ONNX attribute. Graphs and types, which MLIR has no attribute for, become strings in ONNX's text syntax."""
    if attr.type in (ir.AttributeType.TYPE_PROTO, ir.AttributeType.TYPE_PROTOS) or attr.value is None:
        return string(str(attr.value))
    return _value(attr.value)


def _value(value: Any) -> str:
    if isinstance(value, int | np.integer):
        return f"{int(value)} : i64"
    if isinstance(value, float | np.floating):
        return float32(float(value))
    if isinstance(value, str | bytes):
        return string(value)
    if isinstance(value, ir.Graph):
        return string(onnx.printer.to_text(ir.to_proto(value)))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if getattr(value, "dtype", None) in ELEMENT_TYPES:
        return dense(value.numpy(), value.dtype)
    if getattr(value, "dtype", None) == ir.DataType.STRING:
        return _value(value.numpy().tolist())
    return string(str(value))
