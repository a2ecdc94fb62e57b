import gzip
import io
import json
import os
import pickle
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import ortnorm
from support.tool_models import X, assert_is_norm_model, norm_model, our_ops, parse, posix_only, run_stock, save

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90387606\n"


def refusal(source) -> str:
    with pytest.raises(ValueError, match=r"\A[^\n]+\Z") as caught:
        ortnorm.optimize(source)
    return str(caught.value)


def zipped() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    return buffer.getvalue()


def safetensors() -> bytes:
    header = json.dumps({"w": {}}).encode()
    return len(header).to_bytes(8, "little") + header


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (norm_model().SerializeToString()[:5000], "truncated"),
        (norm_model().SerializeToString()[:2], "truncated"),
        (LFS, "Git LFS pointer"),
        (b"\x14\0\0\0ORTM" + bytes(64), ".ort format"),
        (zipped(), "PyTorch"),
        (pickle.dumps({}, 2), "PyTorch"),
        (safetensors(), "safetensors"),
        (gzip.compress(b"model"), "gzip"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"just some words", "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named(content, cause, tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(content)
    assert refusal(path).startswith(f"{path}: ")
    assert cause in refusal(content)


def test_paths_that_cannot_be_read(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.onnx")
    assert "directory" in refusal(tmp_path)
    assert "null" in refusal("a\0b")
    with open(tmp_path / "huge.onnx", "wb") as file:
        file.truncate(2**31)
    assert "under 2 GB" in refusal(tmp_path / "huge.onnx")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Add(x, nothing)", "reads 'nothing', which nothing defines"),
        ("y = Relu(x) y = Relu(x)", "'y' is defined 2 times"),
        ("z = Relu(x)", "output 'y'"),
        ("a = Add(x, y) y = Relu(a)", "cycle"),
        ("y = Sub(x)", "has 1 inputs; in opset 18 it takes at least 2"),
        ("y = ReduceMean <keepdims = 2> (x)", "keepdims 2; it must be 0 or 1"),
        ("y = Cast(x)", "lacks the attribute 'to'"),
        ("y = Softmax <axis = 1.5> (x)", "'axis' as FLOAT; it must be INT"),
        ("c = Constant <value = float[3] {1, 2}> () y = Add(x, c)", "holds 2 values, but FLOAT [3] needs 3"),
    ],
)
def test_malformed_graphs_are_refused(body, cause):
    assert cause in refusal(parse(f"g (float[3] x) => (float[3] y) {{ {body} }}"))


@pytest.mark.parametrize("name", [b"centred", b"batch", b"unused"])
def test_names_that_are_not_utf8_are_refused(name):
    model = norm_model()
    model.graph.value_info.add(name="unused")
    assert "not UTF-8" in refusal(model.SerializeToString().replace(name, b"\xff" + name[1:]))


def test_limits_are_refused():
    assert "rank 65" in refusal(parse(f"g (float[{','.join('1' * 65)}] x) => (float y) {{ y = ReduceSum(x) }}"))
    function = '<domain: "local", opset_import: ["local": 1]> f (a) => (b) { b = local.f(a) }'
    assert "calls itself" in refusal(parse(f"g (float[3] x) => (float[3] y) {{ y = local.f(x) }} {function}"))


def test_training_info_is_not_lost_in_silence():
    model = norm_model()
    model.training_info.add()
    assert "training_info" in refusal(model)


def test_names_in_a_refusal_stay_text():
    model = norm_model()
    model.graph.node[0].op_type = "Mat\x1b[2J\rMul"
    model.graph.node[0].input[0] = "line\nbreak"
    assert refusal(model).isprintable()


def test_unsorted_nodes_and_the_long_domain_name_are_accepted():
    model = norm_model()
    model.graph.node.reverse()
    model.opset_import[0].domain = "ai.onnx"
    optimized = ortnorm.optimize(model).model
    assert our_ops(optimized) == ["LayerNorm"]
    assert_is_norm_model(run_stock(optimized))


@pytest.mark.parametrize("indices", [[1, 165], [[0, 1], [1, 5]]])
def test_sparse_weights_are_kept(indices):
    model = norm_model()
    del model.graph.initializer[0]
    values = onnx.numpy_helper.from_array(np.array([2, 3], np.float32), "w")
    sparse = helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(np.array(indices)), [160, 160])
    model.graph.sparse_initializer.append(sparse)
    np.testing.assert_allclose(run_stock(ortnorm.optimize(model).model), run_stock(model), atol=1e-5)

    model.graph.sparse_initializer[0].dims[:] = [10**6, 10**6]
    assert "the limit is" in refusal(model)


def test_a_classifier_keeps_its_map_output():
    model = norm_model()
    model.graph.node.append(
        helper.make_node("ZipMap", ["y"], ["z"], domain="ai.onnx.ml", classlabels_int64s=range(160))
    )
    scores = helper.make_map_type_proto(onnx.TensorProto.INT64, helper.make_tensor_type_proto(1, []))
    model.graph.output.append(helper.make_value_info("z", helper.make_sequence_type_proto(scores)))
    optimized = ortnorm.optimize(model).model
    assert our_ops(optimized) == ["LayerNorm"]
    assert optimized.graph.output == model.graph.output
    rows = onnxruntime.InferenceSession(optimized.SerializeToString()).run(["z"], {"x": X})[0]
    assert_is_norm_model(np.array([list(row.values()) for row in rows]))


@pytest.fixture
def external(tmp_path):
    return save(norm_model(), tmp_path / "model" / "m.onnx", "weights")


def set_entry(path, key, value):
    model = onnx.load(path, load_external_data=False)
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == key).value = value
    path.write_bytes(model.SerializeToString())


def test_without_an_output_the_proto_holds_its_weights(external):
    assert_is_norm_model(run_stock(ortnorm.optimize(external).model))


def test_a_bare_file_name_finds_its_data(external, monkeypatch):
    monkeypatch.chdir(external.parent)
    ortnorm.optimize("m.onnx", "out.onnx")
    assert_is_norm_model(run_stock(external.parent / "out.onnx"))


def test_damaged_external_data(external):
    weights = external.with_name("weights")
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "'weights' is truncated" in refusal(external)
    weights.write_bytes(LFS)
    assert "'weights' is a Git LFS pointer" in refusal(external)
    weights.unlink()
    assert "'weights' is missing" in refusal(external)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("offset", "-1", "offset -1"),
        ("offset", "x", "no number"),
        ("length", "8", "8 bytes"),
        ("location", "", "no file"),
    ],
)
def test_bad_external_entries(key, value, cause, external):
    set_entry(external, key, value)
    assert cause in refusal(external)


@pytest.mark.parametrize("route", ["parent", "absolute", pytest.param("symlink", marks=posix_only)])
def test_data_outside_the_folder_is_refused(route, external, tmp_path):
    outside = tmp_path / "outside"
    outside.write_bytes(external.with_name("weights").read_bytes())
    if route == "symlink":
        os.symlink(outside, external.with_name("link"))
    set_entry(external, "location", {"parent": "../outside", "absolute": str(outside)}.get(route, "link"))
    assert "outside the model's folder" in refusal(external)


@pytest.mark.filterwarnings("error")
def test_hard_linked_data_is_read_as_onnxruntime_reads_it(external, tmp_path):
    text = ortnorm.lower(external, to="stablehlo").model
    os.link(external.with_name("weights"), tmp_path / "cache")
    assert_is_norm_model(run_stock(external))

    session = ortnorm.InferenceSession(external)
    assert session.report.fused
    assert_is_norm_model(session.run(None, {"x": X})[0])
    assert_is_norm_model(run_stock(ortnorm.optimize(external).model))
    ortnorm.optimize(external, tmp_path / "out/m.onnx")
    assert_is_norm_model(run_stock(tmp_path / "out/m.onnx"))
    assert ortnorm.lower(external, to="stablehlo").model == text


def test_bytes_have_no_folder(external):
    assert "pass the model's path" in refusal(external.read_bytes())


@posix_only
def test_a_cache_of_links_to_blobs(external, tmp_path):
    (tmp_path / "blobs").mkdir()
    for name, blob in (("m.onnx", "1a"), ("weights", "2b")):
        external.with_name(name).rename(tmp_path / "blobs" / blob)
        external.with_name(name).symlink_to(f"../blobs/{blob}")
    blob = external.read_bytes()

    assert_is_norm_model(ortnorm.InferenceSession(external).run(None, {"x": X})[0])
    ortnorm.optimize(external, external)

    assert_is_norm_model(run_stock(external))
    assert (tmp_path / "blobs" / "1a").read_bytes() == blob
