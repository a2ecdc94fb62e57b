"""Where a session's weights are while it loads, and afterwards."""

import errno
import gc
import os
import re
import signal
import tracemalloc
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ortnorm
from ortnorm import fusion
from ortnorm._files import _save, _temporary
from ortnorm._files._drafts import Drafts
from support.tool_models import WIDTH, X, contents, norm_model, parse, run_stock, save

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch):
    """The temporary folder, which is reached through a link and must be empty at the end."""
    real, link = tmp_path_factory.mktemp("real"), tmp_path_factory.mktemp("link") / "tmp"
    if os.name == "posix":
        link.symlink_to(real)
    monkeypatch.setattr("tempfile.tempdir", str(link if os.name == "posix" else real))
    yield real
    if os.name == "nt":  # A file stays for as long as a session maps it.
        gc.collect()
        _temporary._sweep()
    assert not list(real.iterdir())


def table_model(seed=0, rows=200) -> onnx.ModelProto:
    """onnxruntime packs a matrix, but reads the table from its file on every run."""
    model = norm_model(seed)
    table = np.random.default_rng(seed).standard_normal((rows, 1, WIDTH), dtype=np.float32)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    model.graph.node.append(helper.make_node("Add", ["y", "table"], ["z"]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, None))
    return model


def check(session, model=None):
    assert len(session.report.fused) == 1
    np.testing.assert_allclose(session.run(None, {"x": X})[0], run_stock(model or table_model()), atol=1e-5)


def quiet_options():
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return options


def read_only(folder, monkeypatch):
    def open_draft(self, real=Drafts.open):
        if self._folder == folder:
            raise OSError(errno.EROFS, "Read-only file system")
        return real(self)

    monkeypatch.setattr(Drafts, "open", open_draft)


def test_overwriting_the_file_does_not_change_a_live_session(tmp_path):
    path = save(table_model(), tmp_path / "m.onnx")
    session = ortnorm.InferenceSession(path)
    with open(path, "r+b") as file:
        file.write(table_model(seed=1).SerializeToString())
    check(session)


@pytest.mark.parametrize("data", [None, "weights"])
def test_large_weights_are_never_read_whole(data, tmp_path):
    path = save(table_model(rows=40_000), tmp_path / "m.onnx", data)
    ortnorm.InferenceSession(norm_model())  # For its imports.
    tracemalloc.start()
    try:
        session = ortnorm.InferenceSession(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(session.report.fused) == 1
    assert peak < 40_000 * WIDTH * 4 / 4


@pytest.mark.parametrize("is_read_only", [False, True])
@pytest.mark.parametrize("inside", [[], ["table"], ["w"]])
def test_weights_on_both_sides(inside, is_read_only, tmp_path, monkeypatch):
    path = save(table_model(), tmp_path / "m.onnx", "weights")
    model = onnx.load(path, load_external_data=False)
    for tensor, whole in zip(model.graph.initializer, table_model().graph.initializer, strict=True):
        if tensor.name in inside:
            tensor.CopyFrom(whole)
    path.write_bytes(model.SerializeToString())
    before = contents(tmp_path)
    if is_read_only:
        read_only(tmp_path, monkeypatch)
    check(ortnorm.InferenceSession(path))
    assert contents(tmp_path) == before


def test_weights_in_constants_and_branches():
    model = table_model()
    table, matrix = model.graph.initializer.pop(), model.graph.initializer.pop(0)
    model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=matrix))
    add = model.graph.node.pop()
    add.output[0] = "inner"
    branch = helper.make_graph([add], "b", [], [helper.make_tensor_value_info("inner", table.data_type, None)], [table])
    model.graph.node.extend(parse("g () => () { s = ReduceSum <keepdims = 0> (x)  flag = IsNaN(s) }").graph.node)
    model.graph.node.append(helper.make_node("If", ["flag"], ["z"], then_branch=branch, else_branch=branch))
    check(ortnorm.InferenceSession(model.SerializeToString()))


def test_an_object_past_protobufs_limit(monkeypatch):
    monkeypatch.setattr(_save, "MAX_INLINE", 50_000)
    check(ortnorm.InferenceSession(table_model()))


@pytest.mark.parametrize("kind", ["inside", "external", "read-only"])
def test_the_model_that_onnxruntime_saves_stands_alone(kind, tmp_path, monkeypatch):
    path = save(table_model(), tmp_path / "in" / "m.onnx", None if kind == "inside" else "weights")
    if kind == "read-only":
        read_only(path.parent, monkeypatch)
    options = quiet_options()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    check(ortnorm.InferenceSession(path, options))
    again = onnxruntime.InferenceSession(tmp_path / "saved.onnx", ortnorm.register(quiet_options()))
    np.testing.assert_allclose(again.run(None, {"x": X})[0], run_stock(path), atol=1e-5)


def test_without_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    check(ortnorm.InferenceSession(table_model().SerializeToString()))


def test_on_a_full_disk():
    resource = pytest.importorskip("resource")
    content, limits = table_model().SerializeToString(), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # So a write past the limit is an OSError.
    resource.setrlimit(resource.RLIMIT_FSIZE, (110_000, limits[1]))
    try:
        session = ortnorm.InferenceSession(content)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    check(session)


def test_failures_leave_nothing_and_name_the_users_file(tmp_path, monkeypatch):
    model = table_model()
    model.graph.node[-1].domain = "local"
    path = save(model, tmp_path / "m.onnx")
    with pytest.raises(Exception, match=rf"from {re.escape(str(path))} failed.*local:Add"):
        ortnorm.InferenceSession(path)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(fusion, "fuse", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ortnorm.InferenceSession(path)


def conv_model(**replaced) -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    shapes = {"w": (64, 64, 3, 3), "v": (64, 64, 3, 3), **dict.fromkeys(("scale", "bias", "mean", "var"), 64)}
    weights = {name: rng.uniform(0.5, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    return parse(
        """g (float[1, 64, 32, 32] x) => (float[1, 64, 32, 32] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, w)
            b = BatchNormalization(a, scale, bias, mean, var)
            mu = ReduceMean <axes = [2, 3]> (b)
            centred = Sub(b, mu)
            squares = Mul(centred, centred)
            variance = ReduceMean <axes = [2, 3]> (squares)
            shifted = Add(variance, epsilon)
            deviation = Sqrt(shifted)
            c = Div(centred, deviation)
            d = Conv <pads = [1, 1, 1, 1]> (c, v)
            y = Add(d, b)
        }""",
        opset=17,
        **(weights | {"epsilon": np.array(1e-5, np.float32)} | replaced),
    )


@pytest.mark.parametrize("ir_version", [3, 8])
@pytest.mark.parametrize("name", ["w", "v", "scale", "var", "epsilon"])
def test_a_weight_replaced_through_the_options_is_honoured(name, ir_version):
    model = conv_model()
    (stored,) = (numpy_helper.to_array(t) for t in model.graph.initializer if t.name == name)
    new = np.array(stored + 100 if name == "epsilon" else stored * 3, np.float32)
    model.ir_version = ir_version
    if ir_version == 3:
        model.graph.input.extend(helper.make_tensor_value_info(t.name, 1, t.dims) for t in model.graph.initializer)
    options, value = quiet_options(), onnxruntime.OrtValue.ortvalue_from_numpy(new)
    options.add_initializer(name, value)
    x = np.random.default_rng(1).standard_normal((1, 64, 32, 32), dtype=np.float32)
    want = run_stock(conv_model(**{name: new}), x)
    for _ in range(2):  # The test for replaced names leaves the options as they were.
        session = ortnorm.InferenceSession(model.SerializeToString(), options)
        np.testing.assert_allclose(session.run(None, {"x": x})[0], want, atol=1e-4 * np.abs(want).max())
        assert [value.name for value in session.get_inputs()] == ["x"]
        assert [value.name for value in session.get_overridable_initializers()] == [name]


def test_a_replaced_constant_node_is_left_to_onnxruntime():
    model = norm_model()
    model.graph.node.insert(0, helper.make_node("Constant", [], ["epsilon"], value=model.graph.initializer.pop()))
    options, value = quiet_options(), onnxruntime.OrtValue.ortvalue_from_numpy(np.array(9, np.float32))
    options.add_initializer("epsilon", value)
    with pytest.warns(RuntimeWarning, match="as it is: add_initializer replaces 'epsilon'"):
        assert not ortnorm.InferenceSession(model.SerializeToString(), options).report.fused


@pytest.mark.parametrize("name", ["table", "scale"])
def test_external_weights_replaced_through_the_options_are_honoured(name, tmp_path):
    path, want = save(table_model(), tmp_path / "m.onnx", "weights"), table_model()
    (tensor,) = (t for t in want.graph.initializer if t.name == name)
    tensor.CopyFrom(numpy_helper.from_array(new := numpy_helper.to_array(tensor) * 2, name))
    options, value = quiet_options(), onnxruntime.OrtValue.ortvalue_from_numpy(new)
    options.add_external_initializers([name], [value])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "ortnorm runs this model as it is")
        got = ortnorm.InferenceSession(path, options).run(None, {"x": X})[0]
    np.testing.assert_allclose(got, run_stock(want), atol=1e-5)
