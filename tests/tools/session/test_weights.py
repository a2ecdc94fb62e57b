"""Where a session's weights are while it loads, and afterwards."""

import errno
import gc
import os
import re
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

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


def test_a_temporary_folder_that_is_needed_and_unusable_is_named(tmp_path, monkeypatch):
    path = save(table_model(), tmp_path / "m.onnx", "weights")
    read_only(tmp_path, monkeypatch)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.warns(RuntimeWarning, match="the temporary folder '.*absent'"):
        ortnorm.InferenceSession(path)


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


def assert_gives(session, model):
    x = np.random.default_rng(1).standard_normal((1, 64, 32, 32), dtype=np.float32)
    want = run_stock(model, x)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], want, atol=1e-4 * np.abs(want).max())


def other_values(model, *names):
    tensors = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer if t.name in names}
    return {
        name: np.random.default_rng(2).uniform(0.1, 3, old.shape).astype(old.dtype) for name, old in tensors.items()
    }


def save_outside(model, path):
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("name", ["w", "scale", "var", "epsilon"])
def test_external_weights_replaced_through_the_options_are_honoured(name, is_shared, tmp_path):
    def model(**replaced):
        made = conv_model(**replaced)
        made.graph.node[-2].input[1] = "w" if is_shared else "v"
        return made

    new = other_values(model(), name)
    options, value = quiet_options(), onnxruntime.OrtValue.ortvalue_from_numpy(new[name])
    options.add_external_initializers([name], [value])
    session = ortnorm.InferenceSession(save_outside(model(), tmp_path / "m.onnx"), options)
    assert session.report.fused
    assert_gives(session, model(**new))


def test_a_weight_that_is_not_external_is_refused_as_in_stock():
    options, value = quiet_options(), onnxruntime.OrtValue.ortvalue_from_numpy(np.ones((64, 64, 3, 3), np.float32))
    options.add_external_initializers(["v"], [value])
    with pytest.raises(Exception, match="non-external initializer"):
        ortnorm.InferenceSession(conv_model().SerializeToString(), options)


@pytest.mark.skipif(
    not hasattr(onnxruntime.SessionOptions, "add_external_initializers_from_files_in_memory"),
    reason="this onnxruntime takes no files in memory",
)
@pytest.mark.parametrize("source", ["path", "path without the file", "bytes"])
def test_files_in_memory_are_honoured(source, tmp_path):
    new = other_values(conv_model(), "w", "v", "scale", "bias", "mean", "var", "epsilon")
    data = save_outside(conv_model(**new), tmp_path / "new" / "m.onnx").with_name("weights").read_bytes()
    path = save_outside(conv_model(), tmp_path / "m.onnx")
    if source != "path":
        path.with_name("weights").unlink()
    options = quiet_options()
    options.add_external_initializers_from_files_in_memory(["weights"], [data], [len(data)])
    session = ortnorm.InferenceSession(path.read_bytes() if source == "bytes" else path, options)
    assert session.report.fused
    assert_gives(session, conv_model(**new))


def test_a_data_folder_counts_with_a_path_only_where_it_does_in_stock(tmp_path):
    other = save_outside(conv_model(**other_values(conv_model(), "scale", "bias")), tmp_path / "new" / "m.onnx")
    path, options = save_outside(conv_model(), tmp_path / "m.onnx"), quiet_options()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(other.parent))
    x = np.random.default_rng(1).standard_normal((1, 64, 32, 32), dtype=np.float32)
    (want,) = onnxruntime.InferenceSession(path, options).run(None, {"x": x})
    (got,) = ortnorm.InferenceSession(path, options).run(None, {"x": x})
    np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("has_norm", [True, False])
def test_a_model_from_a_pipe(has_norm, tmp_path):
    model = (
        table_model()
        if has_norm
        else parse("g (float[N, 64] x) => (float[N, 64] y) { y = Neg(x) }".replace("64", str(WIDTH)))
    )
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[model.SerializeToString()], daemon=True).start()
    session = ortnorm.InferenceSession(pipe)
    assert len(session.report.fused) == has_norm
    np.testing.assert_allclose(session.run(None, {"x": X})[0], run_stock(model), atol=1e-5)


def test_the_folder_of_a_killed_process_is_swept_and_that_of_a_live_one_is_not(temporary):
    script = "from ortnorm._files._temporary import *\nwith private_folder() as f: print(f, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(temporary)}, **pipes
    ) as child:
        folder = Path(child.stdout.readline().strip())
        (folder / "weights").touch()
        check(ortnorm.InferenceSession(table_model()))
        assert (folder / "weights").exists()
        child.kill()
    check(ortnorm.InferenceSession(table_model()))
    assert not folder.exists()
