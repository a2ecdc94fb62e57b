"""Models in and out: every kind of source to a checked `onnx_ir.Model`, and back to a file."""

from ortnorm._files._load import Loaded, Source, load, to_ir
from ortnorm._files._save import fits_in_one_file, read_weights, save, save_text
from ortnorm._files._stage import Stage

__all__ = [
    "Loaded",
    "Source",
    "Stage",
    "fits_in_one_file",
    "load",
    "read_weights",
    "save",
    "save_text",
    "to_ir",
]
