import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import ortnorm
from ortnorm._files import _save
from support.tool_models import (
    X,
    assert_is_norm_model,
    contents,
    norm_model,
    our_ops,
    parse,
    posix_only,
    run_stock,
    save,
)


def test_an_output_in_another_folder_stands_alone(tmp_path):
    source = save(norm_model(), tmp_path / "in" / "m.onnx", "weights")
    output = tmp_path / "new" / "déjà vu" / "out 1.onnx"
    ortnorm.optimize(source, output)
    shutil.rmtree(source.parent)

    assert sorted(contents(output.parent)) == ["out 1.onnx", "out 1.onnx.data"]
    assert output.stat().st_size < 20_000
    onnx.checker.check_model(output, full_check=True)
    assert_is_norm_model(run_stock(output))


@pytest.mark.parametrize("data", [None, "m.onnx.data"])
def test_in_place(data, tmp_path):
    path = save(norm_model(), tmp_path / "m.onnx", data)
    path.chmod(0o640)
    before, mode = contents(tmp_path), path.stat().st_mode
    for _ in range(2):
        ortnorm.optimize(path, path)
    assert our_ops(path) == ["LayerNorm"]
    assert_is_norm_model(run_stock(path))
    assert contents(tmp_path) == {**before, "m.onnx": path.read_bytes()}
    assert path.stat().st_mode == mode


def test_the_inputs_data_is_never_the_outputs(tmp_path):
    source = save(norm_model(), tmp_path / "m.onnx", "out.onnx.data")
    before = contents(tmp_path)
    ortnorm.optimize(source, tmp_path / "out.onnx")
    assert before.items() < contents(tmp_path).items()
    assert_is_norm_model(run_stock(tmp_path / "out.onnx"))
    with pytest.raises(ValueError, match="holds the input's weights"):
        ortnorm.optimize(source, tmp_path / "out.onnx.data")


def test_an_earlier_output_is_replaced_whole(tmp_path):
    for seed in (1, 2):
        ortnorm.optimize(save(norm_model(seed), tmp_path / f"{seed}/m.onnx", "weights"), tmp_path / "out/m.onnx")
    assert sorted(contents(tmp_path / "out")) == ["m.onnx", "m.onnx.data"]
    assert_is_norm_model(run_stock(tmp_path / "out/m.onnx"), seed=2)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize(
    ("output", "call", "count"),
    [("m.onnx", "fsync", 1), ("m.onnx", "replace", 1), ("old.onnx", "fsync", 2), ("old.onnx", "replace", 4)],
)
def test_a_failure_at_any_step_leaves_every_file_as_it_was(output, call, count, failure, tmp_path, monkeypatch):
    save(norm_model(), tmp_path / "m.onnx", "weights")
    save(norm_model(1), tmp_path / "old.onnx", "old.onnx.data")
    before, real = contents(tmp_path), getattr(os, call)
    for failing in range(count):
        steps = iter(range(100))

        def sometimes(*arguments, steps=steps, failing=failing):
            if next(steps) == failing:
                raise failure
            real(*arguments)

        monkeypatch.setattr(os, call, sometimes)
        with pytest.raises(ValueError if isinstance(failure, OSError) else KeyboardInterrupt):
            ortnorm.optimize(tmp_path / "m.onnx", tmp_path / output)
        assert contents(tmp_path) == before


@pytest.mark.parametrize(("output", "steps"), [("m.onnx", 1), ("old.onnx", 4)])
def test_an_interrupt_just_after_a_rename_leaves_a_whole_model(output, steps, tmp_path, monkeypatch):
    save(norm_model(), tmp_path / "m.onnx", "weights")
    save(norm_model(1), tmp_path / "old.onnx", "old.onnx.data")
    before, real = contents(tmp_path), os.replace
    for last in range(steps):
        assert contents(tmp_path) == before
        renames = iter(range(100))

        def then_interrupt(*arguments, renames=renames, last=last):
            real(*arguments)
            if next(renames) == last:
                raise KeyboardInterrupt

        monkeypatch.setattr(os, "replace", then_interrupt)
        with pytest.raises(KeyboardInterrupt):
            ortnorm.optimize(tmp_path / "m.onnx", tmp_path / output)
    assert contents(tmp_path).keys() == before.keys()
    assert our_ops(tmp_path / output) == ["LayerNorm"]
    assert_is_norm_model(run_stock(tmp_path / output))


@pytest.mark.skipif(os.name != "nt", reason="other systems replace an open file")
def test_an_output_that_is_open_is_kept_and_the_cause_named(tmp_path):
    path = save(norm_model(), tmp_path / "m.onnx")
    before = contents(tmp_path)
    with open(path, "rb"), pytest.raises(ValueError, match=r"m\.onnx: .*Windows replaces no file that"):
        ortnorm.optimize(norm_model(), path)
    assert contents(tmp_path) == before


@posix_only
def test_outputs_that_are_no_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for output in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(ValueError, match="a folder or a device"):
            ortnorm.optimize(norm_model(), output)


def test_text_never_replaces_its_model(tmp_path):
    path = save(parse("g (float[3] x) => (float[3] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    with pytest.raises(ValueError, match="is the input"):
        ortnorm.lower(path, path, to="stablehlo")


def test_weights_past_the_limit_go_outside(tmp_path, monkeypatch):
    monkeypatch.setattr(_save, "MAX_INLINE", 50_000)
    model = norm_model()
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0])
    model.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("w", 1, weights.shape, weights.ravel()))  # Not raw.
    ortnorm.optimize(model, tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").stat().st_size == weights.nbytes
    assert_is_norm_model(run_stock(tmp_path / "out.onnx"))
    assert_is_norm_model(ortnorm.InferenceSession(model).run(None, {"x": X})[0])


def test_external_data_in_branches_and_constants(tmp_path):
    model = parse(
        """g (float[n, 160] x) => (float[n, 160] y) {
            yes = Constant <value = bool {1}> ()
            y = If(yes) <then_branch = a () => (float[n, 160] p) { p = MatMul(x, w) },
                         else_branch = b () => (float[n, 160] q) { q = Neg(x) }>
        }"""
    )
    weights = norm_model().graph.initializer[0]
    model.graph.node[1].attribute[0].g.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=weights))
    want = run_stock(model)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights", convert_attribute=True)
    ortnorm.optimize(tmp_path / "m.onnx", tmp_path / "out" / "m.onnx")
    np.testing.assert_array_equal(run_stock(tmp_path / "out" / "m.onnx"), want)


def with_tables(path, tables: int, rows: int):
    """The norm model after look-ups in tables of 640 bytes a row, which are zero but for X at their ends."""
    model, size = norm_model(), rows * X[0].nbytes
    model.graph.node[0].input[0] = "looked_up"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(-3, 0), "last"))
    names = [f"rows{index}" for index in range(tables)]
    model.graph.node.insert(0, onnx.helper.make_node("Sum", ["x", *names], ["looked_up"]))
    with open(path.with_name("tables"), "wb") as file:
        for index, name in enumerate(names):
            table = model.graph.initializer.add(name=f"table{index}", data_type=1, dims=[rows, 160], data_location=1)
            for key, value in (("location", "tables"), ("offset", index * size), ("length", size)):
                table.external_data.add(key=key, value=str(value))
            model.graph.node.insert(0, onnx.helper.make_node("Gather", [table.name, "last"], [name]))
            file.seek((index + 1) * size - X.nbytes)
            file.write((X / tables).tobytes())
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("tables", "rows"), [(1, 400_000), pytest.param(2, 2_000_000, marks=pytest.mark.slow)])
def test_external_weights_are_streamed(tables, rows, tmp_path):
    source, output = with_tables(tmp_path / "m.onnx", tables, rows), tmp_path / "out" / "m.onnx"
    script = """
import re, sys, ortnorm
optimize = ortnorm.optimize
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
optimize(*sys.argv[1:])
print(peak() - before)"""
    growth = int(subprocess.check_output([sys.executable, "-c", script, source, output], timeout=600))
    assert growth < 64 << 20
    assert_is_norm_model(run_stock(output, np.zeros_like(X)))
    assert_is_norm_model(ortnorm.InferenceSession(source).run(None, {"x": np.zeros_like(X)})[0])
    shutil.rmtree(output.parent)


@pytest.mark.slow
def test_a_proto_over_2_gb(tmp_path):
    model = onnx.load(with_tables(tmp_path / "m.onnx", 2, 2_000_000))
    ortnorm.optimize(model, tmp_path / "out" / "m.onnx")
    assert_is_norm_model(run_stock(tmp_path / "out" / "m.onnx", np.zeros_like(X)))
    shutil.rmtree(tmp_path / "out")
    assert_is_norm_model(ortnorm.InferenceSession(model).run(None, {"x": np.zeros_like(X)})[0])
