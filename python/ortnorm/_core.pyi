from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from numpy.typing import ArrayLike, NDArray

class _Slot(TypedDict):
    name: str
    optional: bool
    variadic: bool  # only the last input; it takes one or more tensors

class _Attribute(TypedDict):
    name: str
    type: Literal["INT", "FLOAT", "STRING", "INTS"]  # of the canonical value, as ONNX names it
    default: int | float | str | list[int] | None
    required: bool

class _Schema(TypedDict):
    domain: str  # "ai.ortnorm", or "" and "com.microsoft" for the ops that the plugin can stand in for
    name: str
    family: str
    inputs: list[_Slot]
    outputs: list[_Slot]
    attributes: list[_Attribute]

def schemas() -> list[_Schema]: ...

# A canonical value for each of the op's attributes: None where there is neither a value nor a default. Raises TypeError
# or ValueError, as "op: problem", for just the attributes that the kernel refuses. Like it, ignores unknown names.
def attributes(op: str, given: dict[str, object], domain: str = "ai.ortnorm") -> dict[str, Any]: ...
def run(
    op: str,
    inputs: Sequence[ArrayLike | None],
    attributes: Mapping[str, int | float | str | Sequence[int]],
    wanted: Sequence[int],
    out: NDArray[Any] | None,
    threads: int,
    /,
) -> list[NDArray[Any]]: ...
def run_cuda(  # only if cuda_built()
    op: str,
    inputs: Sequence[object],
    attributes: Mapping[str, int | float | str | Sequence[int]],
    wanted: Sequence[int],
    out: object,
    library: object,
    device: int,
    stream: int,
    /,
) -> list[Any]: ...

# Whether a convolution's weights, [filters, channels, kernel...], keep its kernel from Winograd's algorithm.
def needs_direct_sums(weights: NDArray[Any], /) -> bool: ...

# For a Conv node of ours with an X and a W of those shapes: each algorithm that can compute it, with the nanoseconds
# that it should take on one thread and the counts that those follow from. The first count is its vector multiply-adds.
def conv_estimates(
    x: Sequence[int],
    w: Sequence[int],
    attributes: Mapping[str, object],
    lanes: int,
    is_hand_made: bool,
    is_scaled: bool,
    is_mapped: bool,
    is_rectified: bool,
    /,
) -> list[tuple[str, float, list[float]]]: ...

# The seconds of each task of each parallel loop, when a call is cut for that many threads and runs on one.
def task_times(
    op: str,
    inputs: Sequence[ArrayLike | None],
    attributes: Mapping[str, object],
    outputs: Sequence[int],
    threads: int,
    /,
) -> list[list[float]]: ...
def activations() -> list[str]: ...
def isa() -> str: ...
def available_isas() -> list[str]: ...
def cuda_built() -> bool: ...
def cuda_device_count() -> int: ...
def cuda_obstacle(device: int, /) -> str | None: ...  # only if cuda_built()
