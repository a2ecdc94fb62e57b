"""Copies of a graph that differ in one constant, side by side: what was learned of one must not serve for another."""

import numpy as np
import onnx
from onnx import compose, numpy_helper

from support.fusion import session


def _constants(graph):
    return [*graph.initializer, *(node.attribute[0].t for node in graph.node if node.op_type == "Constant")]


def _runs(model, feeds):
    try:
        return all(np.isfinite(result).all() for result in session(model, optimize=False).run(None, feeds))
    except Exception:
        return False


def with_siblings(model: onnx.ModelProto, feeds, seed: int, count: int = 3) -> onnx.ModelProto:
    """Integers change places, and floats grow. A copy that stock onnxruntime cannot run is left out."""
    joined = onnx.ModelProto.FromString(model.SerializeToString())
    used = {name for node in model.graph.node for name in node.input}
    for index in np.random.default_rng(seed).permutation(len(_constants(model.graph))):
        copy = onnx.ModelProto.FromString(model.SerializeToString())
        tensor = _constants(copy.graph)[index]
        old = numpy_helper.to_array(tensor)
        new = np.asarray(old * 1.5, old.dtype) if old.dtype.kind == "f" else np.roll(old, 1)
        is_idle = index < len(model.graph.initializer) and tensor.name not in used
        tensor.CopyFrom(numpy_helper.from_array(new, tensor.name))
        if count == 0 or is_idle or np.array_equal(old, new) or not _runs(copy, feeds):
            continue
        count -= 1
        graph = compose.add_prefix_graph(copy.graph, f"sibling{count}_", rename_inputs=False)
        for field in ("node", "initializer", "output"):
            getattr(joined.graph, field).extend(getattr(graph, field))
    return joined
