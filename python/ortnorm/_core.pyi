from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike, NDArray

def run(
    op: str,
    inputs: Sequence[ArrayLike | None],
    attributes: Mapping[str, int | float | str],
    wanted: Sequence[int],
    out: NDArray[Any] | None,
    threads: int,
    /,
) -> list[NDArray[Any]]: ...
def run_cuda(  # only if cuda_built()
    op: str,
    inputs: Sequence[object],
    attributes: Mapping[str, int | float | str],
    wanted: Sequence[int],
    out: object,
    library: object,
    device: int,
    stream: int,
    /,
) -> list[Any]: ...
def op_table() -> dict[str, tuple[tuple[str, ...], tuple[str, ...], dict[str, int | float | str | None], bool]]: ...
def activations() -> list[str]: ...
def isa() -> str: ...
def available_isas() -> list[str]: ...
def cuda_built() -> bool: ...
def cuda_device_count() -> int: ...
