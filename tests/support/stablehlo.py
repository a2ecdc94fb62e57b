"""Compiling and running StableHLO on the CPU."""

from __future__ import annotations

from collections.abc import Callable

import iree.compiler
import iree.compiler.ir
import iree.runtime
import numpy as np

_FLAGS = ["--iree-llvmcpu-target-cpu=generic", "--iree-input-demote-f64-to-f32=false", "--mlir-disable-threading"]


def parse(text: str) -> str:
    """Parses and verifies a module, and prints it again."""
    with iree.compiler.ir.Context():
        return str(iree.compiler.ir.Module.parse(text))


def compile_module(text: str) -> Callable[..., list[np.ndarray]]:
    binary = iree.compiler.compile_str(text, target_backends=["llvm-cpu"], input_type="stablehlo", extra_args=_FLAGS)
    module = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")

    def run(*inputs: np.ndarray) -> list[np.ndarray]:
        results = module.main(*(np.array(array, order="C") for array in inputs))
        return [result.to_host().copy() for result in (results if isinstance(results, tuple) else [results])]

    return run
