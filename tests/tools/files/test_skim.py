import io

import numpy as np
import onnx
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from ortnorm._files import Stage, _protos, load, read_weights
from ortnorm._files._external import Span
from ortnorm._files._skim import skim

LARGE = np.arange(20_000, dtype=np.float32)


def every_place() -> onnx.ModelProto:
    def raw(name, array=LARGE):
        return numpy_helper.from_array(array + len(name), name)

    constant = helper.make_node("Constant", [], ["c"], value=raw("in a constant"))
    branch = helper.make_graph([constant], "branch", [], [onnx.ValueInfoProto(name="c")], [raw("in a branch")])
    nodes = [
        helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch),
        helper.make_node("Other", [], ["z"], domain="local", value=raw("kept: in another op")),
    ]
    weights = [
        raw("raw"),
        raw("raw bytes", np.ones(70_001, np.uint8)),
        helper.make_tensor("packed floats", onnx.TensorProto.FLOAT, LARGE.shape, LARGE.tolist()),
        helper.make_tensor("kept: varints", onnx.TensorProto.INT64, [40_000], range(40_000)),
        helper.make_tensor("kept: text", onnx.TensorProto.STRING, [1], [b"x" * 70_000]),
        raw("kept: small", LARGE[:100]),
    ]
    flag = helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, [])
    graph = helper.make_graph(nodes, "g", [flag], [onnx.ValueInfoProto(name="y")], weights, doc_string="d" * 70_000)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("local", 1)])


def test_large_weights_leave_and_all_else_is_as_it_was():
    model, stored = every_place(), []

    def store(file, length):
        stored.append(file.read(length))
        return Span("data", len(stored) - 1, length)

    skimmed = onnx.ModelProto.FromString(skim(io.BytesIO(model.SerializeToString()), store))
    assert len(stored) == 7
    for got, want in zip(_protos.tensors(skimmed), _protos.tensors(model), strict=True):
        assert _protos.is_external(got) != want.name.startswith("kept")
        if _protos.is_external(got):
            assert stored[int(got.external_data[1].value)] == _protos.raw_bytes(want)
            assert (got.name, got.dims, got.data_type) == (want.name, want.dims, want.data_type)
            got.CopyFrom(want)
    assert skimmed == model


CONTENT = every_place().SerializeToString()
# Where keys and lengths are: around each name, and at both ends.
STRUCTURE = sorted(
    {
        index % len(CONTENT)
        for word in (b"raw", b"packed", b"in a ", b"branch", b"\x08", b"local")
        for at in (CONTENT.find(word), CONTENT.rfind(word))
        for index in range(at - 20, at + 24)
    }
)


@given(st.sampled_from(STRUCTURE), st.none() | st.integers(0, 255))
def test_a_damaged_file_is_read_or_refused_as_by_the_ordinary_load(index, byte):
    content = CONTENT[:index] + (b"" if byte is None else bytes([byte]) + CONTENT[index + 1 :])

    def outcome(read):
        try:
            source = read(content)
            read_weights(proto := source.to_proto(), source)
        except ValueError as error:
            return str(error)
        tensors = (t for t in _protos.tensors(proto) if t.data_type != onnx.TensorProto.STRING)
        return [(tensor.name, hash(_protos.raw_bytes(tensor))) for tensor in tensors]

    with Stage() as stage:
        assert outcome(stage.load) == outcome(load)
