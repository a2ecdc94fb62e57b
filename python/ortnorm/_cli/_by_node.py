"""Holding each of our nodes against what it replaced, on the tensors that the original model really gives it.

No error passes from one node to the next here, so this also judges a model that magnifies rounding.
"""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from ortnorm import _files, fusion
from ortnorm._cli._compare import difference, outputs_of, start_as_written, start_with_kernels
from ortnorm._cli._inputs import Feeds
from ortnorm._cli._terminal import Terminal
from ortnorm._graph import is_standard, subgraphs
from ortnorm._ops import DOMAIN
from ortnorm._report import count

_NODES_AT_ONCE = 32  # Their tensors are all kept until the original has run.


class NodeResult(NamedTuple):
    op: str
    name: str
    error: float
    tolerance: float

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance


class ByNode(NamedTuple):
    results: list[NodeResult]
    """The worst first."""
    unchecked: int
    """Nodes in subgraphs or functions, and those whose tensors the original does not have by name."""

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.results)

    def to_dict(self) -> dict[str, Any]:
        nodes = [
            {**result._asdict(), "error": result.error if math.isfinite(result.error) else None, "ok": result.ok}
            for result in self.results
        ]
        return {"nodes": nodes, "unchecked_nodes": self.unchecked}

    def show(self, terminal: Terminal) -> None:
        if self.results:
            worst, wrong = self.results[0], sum(not result.ok for result in self.results)
            verdict = "none differs" if self.ok else f"{wrong:,} DIFFER"
            terminal.line(
                f"Of {count(len(self.results), 'fused node')}, each on the original's own tensors, {verdict}. "
                f"The worst is {worst.op} at {worst.name}: error {worst.error:.1e}."
            )
        if self.unchecked:
            terminal.line(f"{count(self.unchecked, 'fused node')} could not be compared alone.")


def compare_nodes(
    original: _files.Source, optimized: _files.Loaded, feeds: Feeds, tolerance: float, fast_tolerance: float
) -> ByNode:
    """`fast_tolerance` is for the nodes that may multiply in 16 bits."""
    source = _files.load(original)
    known = {v.name for node in source.model.graph for v in node.outputs if v.name} | feeds.keys()
    everywhere = sum(node.domain == DOMAIN for node in optimized.model.graph.all_nodes())
    slices = {}
    for node in optimized.model.graph:
        is_comparable = node.domain == DOMAIN and any(value.name in known for value in node.outputs)
        if is_comparable and (found := _needs(node, known)) is not None:
            slices[node] = found

    results: list[NodeResult] = []
    nodes = list(slices)
    with tempfile.TemporaryDirectory(prefix="ortnorm-", ignore_cleanup_errors=True) as folder:
        whole, fused = (_on_disk(model, Path(folder, name)) for model, name in ((source, "a"), (optimized, "b")))
        for first in range(0, len(nodes), _NODES_AT_ONCE):
            batch = {node: slices[node] for node in nodes[first : first + _NODES_AT_ONCE]}
            wanted = {v.name or "" for node, (_, given) in batch.items() for v in (*given, *node.outputs)} & known
            probe = _with_graph(whole, None, None, sorted(wanted - feeds.keys()), Path(folder, "a", "probe.onnx"))
            tensors = {**feeds, **outputs_of(start_as_written(probe), feeds)}
            for node, (needed, given) in batch.items():
                inputs = {v.name or "": _typed(tensors[v.name or ""], v) for v in given}
                made = {value.name for each in needed for value in each.outputs}
                outputs = [value.name or "" for value in node.outputs if value.name in tensors]
                alone = _with_graph(fused, made, inputs, outputs, Path(folder, "b", "probe.onnx"))
                got = outputs_of(start_with_kernels(alone), inputs)
                error = max(_error(got[name], tensors[name]) for name in got)
                bound = fast_tolerance if any(map(fusion.is_fast, needed)) else tolerance
                results.append(NodeResult(node.op_type, node.outputs[0].name or "", error, bound))
    # A result that the original does not have is checked as a part of the next node.
    ran = {node for needed, _ in slices.values() for node in needed}
    compared = {value for node in slices for value in node.outputs if value.name in known}
    compared.update(value for node in ran for value in node.inputs if value is not None)
    checked = [node for node in ran if node.domain == DOMAIN and all(v in compared for v in node.outputs if v.uses())]
    return ByNode(sorted(results, key=lambda result: (result.ok, -result.error)), everywhere - len(checked))


def _needs(node: ir.Node, known: Collection[str | None]) -> tuple[list[ir.Node], list[ir.Value]] | None:
    """`node` and those that prepare its inputs, and the original's tensors that they start from."""
    nodes, given = [node], []
    for each in nodes:
        if subgraphs(each):
            return None
        for value in filter(None, each.inputs):
            producer = value.producer()
            # A weight stays a constant, so that the kernel packs it as it does in the whole model.
            is_weight = value.is_initializer() or (producer is not None and is_standard(producer, "Constant"))
            if value.name in known and not is_weight:
                given.append(value)
            elif producer is not None and producer not in nodes:
                nodes.append(producer)
            elif producer is None and not value.is_initializer():
                return None
    # A node with several results may be needed for one, and then makes the others too.
    return nodes, [value for value in given if value.producer() not in nodes]


def _typed(array: Any, value: ir.Value) -> Any:
    """The optimized model may have been converted to another type."""
    return array if value.dtype is None else _converted(array, value.dtype.numpy())


def _converted(array: Any, dtype: Any) -> Any:
    """The rewriter may have made an int8 tensor the uint8 that is 128 more."""
    if {array.dtype, dtype} == {np.dtype(np.int8), np.dtype(np.uint8)}:
        return (array.view(np.uint8) ^ 0x80).view(dtype)
    return array.astype(dtype, copy=False)


def _error(got: Any, want: Any) -> float:
    got = _converted(got, want.dtype)
    if want.dtype in (np.int8, np.uint8) and got.shape == want.shape:  # A value at a tie may round either way.
        got, want = got.astype(np.float32), want.astype(np.float32)
        got = np.where(abs(got - want) == 1, want, got)
    return difference(got, want).error


def _on_disk(model: _files.Loaded, folder: Path) -> onnx.ModelProto:
    """The graph, with its weights in a file in `folder`, so that each probe is small."""
    proto = model.to_proto()
    _files.save(proto, folder / "model.onnx", model, outside=True)
    return proto


def _with_graph(
    model: onnx.ModelProto,
    made: Collection[str | None] | None,
    inputs: Mapping[str, Any] | None,
    outputs: Iterable[str],
    path: Path,
) -> str:
    """Writes `model` with other outputs. If `made` is given, only with the nodes that make those from `inputs`."""
    probe = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    if made is None or inputs is None:
        probe.graph.CopyFrom(model.graph)
    else:
        probe.graph.node.extend(node for node in model.graph.node if node.output and node.output[0] in made)
        read = {name for node in probe.graph.node for name in node.input}
        probe.graph.initializer.extend(weight for weight in model.graph.initializer if weight.name in read)
        probe.graph.input.extend(
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in inputs.items()
        )
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    path.write_bytes(probe.SerializeToString())
    return os.fspath(path)
