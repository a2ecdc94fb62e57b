"""The output is one whole model at every instant, whoever else writes it and wherever a writer is killed."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait

import numpy as np
import onnx
import pytest

import ortnorm
from ortnorm import _files
from ortnorm._files import _drafts, _external
from support.tool_models import X, contents, norm_model, run_stock, save

PAIR = ["m.onnx", "m.onnx.data"]


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.setattr(_drafts, "_GRACE_SECONDS", 0)
    return [save(norm_model(seed), tmp_path / f"{seed}/m.onnx", "weights") for seed in range(3)]


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out/m.onnx"


def seed_of(model):
    """The scale stays in the graph and the matrix is external, so a mixed pair gives no seed's result."""
    got = run_stock(model)
    [seed] = [seed for seed in range(3) if np.allclose(got, run_stock(norm_model(seed)), atol=1e-5)]
    return seed


def after_each_rename(monkeypatch, action):
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: (replace(*paths), action()))


@pytest.mark.parametrize("earlier", ["other weights", "the same weights", "no data", "nothing"])
def test_each_state_on_the_way_is_whole_and_the_next_writer_tidies_it(earlier, sources, output, tmp_path, monkeypatch):
    if earlier != "nothing":
        ortnorm.optimize({"other weights": sources[0], "no data": norm_model()}.get(earlier, sources[1]), output)
    states = []
    with monkeypatch.context() as patch:
        after_each_rename(patch, lambda: states.append(shutil.copytree(output.parent, tmp_path / f"at{len(states)}")))
        model = ortnorm.optimize(sources[1], output).model
    assert model.SerializeToString() == output.read_bytes()
    assert sorted(contents(output.parent)) == PAIR

    for folder in states[earlier == "nothing" :]:
        assert seed_of(folder / "m.onnx") == seed_of(onnx.load(folder / "m.onnx")) == 1
        ortnorm.optimize(sources[2], folder / "other.onnx")  # It sweeps the folder, and must leave this model whole.
        ortnorm.optimize(folder / "m.onnx", folder / "m.onnx")
        assert seed_of(folder / "m.onnx") == 1
        ortnorm.optimize(sources[2], folder / "m.onnx")
        assert sorted(contents(folder)) == [*PAIR, "other.onnx", "other.onnx.data"]
        assert seed_of(folder / "m.onnx") == 2


@pytest.mark.parametrize("renames", [0, 2])
def test_a_killed_writer(renames, sources, output):
    ortnorm.optimize(sources[0], output)
    script = f"""
import itertools, os, sys, ortnorm
replace, count = os.replace, itertools.count()
os.replace = lambda *paths: os.kill(os.getpid(), 9) if next(count) == {renames} else replace(*paths)
ortnorm.optimize(*sys.argv[1:])"""
    killed = subprocess.run([sys.executable, "-c", script, sources[1], output], timeout=300)
    assert abs(killed.returncode) == 9
    assert seed_of(output) == min(renames, 1)
    assert len(contents(output.parent)) > 2
    ortnorm.optimize(sources[2], output)
    assert sorted(contents(output.parent)) == PAIR


def test_a_second_writer_waits_for_the_first_ones_renames(sources, output, monkeypatch):
    ortnorm.optimize(sources[0], output)
    second = []
    with ThreadPoolExecutor(1) as pool:

        def let_another_in():
            if threading.current_thread() is threading.main_thread():
                second[:] = second or [pool.submit(ortnorm.optimize, sources[2], output)]
                assert not wait(second, timeout=0.2).done

        after_each_rename(monkeypatch, let_another_in)
        ortnorm.optimize(sources[1], output)
        second[0].result(300)
    assert seed_of(output) == 2
    assert sorted(contents(output.parent)) == PAIR


def test_threads_and_a_process_write_one_output(sources, output):
    ortnorm.optimize(sources[0], output)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process, ThreadPoolExecutor(2) as threads:
        for _ in range(10):
            writers = zip((process, threads, threads), sources, strict=True)
            for writing in [pool.submit(ortnorm.optimize, source, output) for pool, source in writers]:
                writing.result(300)
            assert seed_of(output) in range(3)
            assert sorted(contents(output.parent)) == PAIR


def test_the_drafts_of_the_living_are_not_swept(sources, output):
    def progress(stage, done, total):
        if stage == "writing" and done == total:
            ortnorm.optimize(sources[0], output)

    ortnorm.optimize(sources[1], output, progress=progress)
    assert seed_of(output) == 1
    source = _files.load(output)
    with _files.Stage() as stage:
        staged = stage.hand_over(source)
        ortnorm.optimize(sources[0], output.with_name("other.onnx"))
        assert seed_of(staged) == 1


@pytest.mark.parametrize("target", [None, "copy.onnx", "m.onnx"])
def test_an_input_that_is_replaced_while_it_is_read(target, sources, output):
    ortnorm.optimize(sources[0], output)

    def progress(stage, done, total):
        if (stage, done) == ("writing", 0):
            ortnorm.optimize(sources[1], output)

    with pytest.raises(ValueError, match=r"m\.onnx\.data' was replaced while it was being read"):
        ortnorm.optimize(output, target and output.with_name(target), progress=progress)
    assert seed_of(output) == 1
    assert sorted(contents(output.parent)) == PAIR


def test_an_input_that_is_replaced_between_its_graph_and_its_data(sources, output, monkeypatch):
    ortnorm.optimize(sources[0], output)
    resolve = _external.resolve

    def late(*arguments):
        monkeypatch.setattr(_external, "resolve", resolve)
        ortnorm.optimize(sources[1], output)
        return resolve(*arguments)

    monkeypatch.setattr(_external, "resolve", late)
    assert seed_of(ortnorm.optimize(output).model) == 1


def test_a_session_never_mixes_two_models(sources, output, monkeypatch):
    save(norm_model(), output, "m.onnx.data")
    to_proto = _files.Loaded.to_proto

    def late(self):
        monkeypatch.setattr(_files.Loaded, "to_proto", to_proto)
        ortnorm.optimize(sources[1], output)
        return to_proto(self)

    monkeypatch.setattr(_files.Loaded, "to_proto", late)
    with pytest.warns(RuntimeWarning, match="was replaced while it was being read"):
        session = ortnorm.InferenceSession(output)
    np.testing.assert_allclose(session.run(None, {"x": X})[0], run_stock(norm_model(1)), atol=1e-5)
