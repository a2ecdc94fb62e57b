"""`patch` and `register(optimize=True)`: sessions of onnxruntime's own class."""

import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnxruntime import InferenceSession

import ortnorm
from ortnorm import fusion
from ortnorm._session import _create, _hook, _rewrite
from support.tool_models import X, assert_is_norm_model, norm_model, our_ops, run_stock, save

pytestmark = pytest.mark.filterwarnings("error")

CPU = "CPUExecutionProvider"
METHOD = "_create_inference_session"
STOCK = getattr(InferenceSession, METHOD)
MODEL = norm_model().SerializeToString()
WANT = run_stock(MODEL)


@pytest.fixture(autouse=True)
def _fresh_process(monkeypatch):
    monkeypatch.setattr(InferenceSession, METHOD, STOCK)
    monkeypatch.setattr(_hook, "_hook", _hook._Hook())


def fused(session) -> int | None:
    np.testing.assert_allclose(session.run(None, {"x": X})[0], WANT, atol=1e-5)
    return len(session.report.fused) if hasattr(session, "report") else None


def optimizing(**choices):
    return ortnorm.register(onnxruntime.SessionOptions(), optimize=True, **choices)


def test_only_the_options_that_ask_are_optimized(tmp_path):
    options = ortnorm.register(optimizing())
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "loaded.onnx"), 3
    for source in (MODEL, save(norm_model(), tmp_path / "m.onnx"), str(save(norm_model(), tmp_path / "e.onnx", "w"))):
        session = InferenceSession(source, options)
        assert type(session) is InferenceSession
        assert fused(session) == 1
        assert our_ops(tmp_path / "loaded.onnx") == ["LayerNorm"]
    session.set_providers([CPU])
    assert fused(session) == 1
    assert fused(InferenceSession(MODEL, session.get_session_options())) == 1
    assert fused(InferenceSession(MODEL)) is None
    assert fused(InferenceSession(MODEL, ortnorm.register(onnxruntime.SessionOptions()))) is None


def test_a_patch_leaves_a_session_that_saves_its_model_alone(tmp_path):
    plain, asking = onnxruntime.SessionOptions(), optimizing()
    for options, name in ((plain, "plain.onnx"), (asking, "asking.onnx")):
        options.optimized_model_filepath, options.log_severity_level = str(tmp_path / name), 3
    with ortnorm.patch():
        assert fused(InferenceSession(MODEL, plain)) is None
        assert fused(InferenceSession(MODEL, asking)) == 1
    assert (our_ops(tmp_path / "plain.onnx"), our_ops(tmp_path / "asking.onnx")) == ([], ["LayerNorm"])


def test_a_block_restores_what_was_there():
    options = onnxruntime.SessionOptions()
    with ortnorm.patch():
        with pytest.raises(KeyError), ortnorm.patch():
            raise KeyError
        assert fused(InferenceSession(MODEL, options, providers=[CPU])) == 1
    assert getattr(InferenceSession, METHOD) is STOCK
    assert fused(InferenceSession(MODEL, options)) is None


def test_a_plain_call_outlasts_any_block():
    with ortnorm.patch():
        ortnorm.patch()
    with ortnorm.patch():
        pass
    assert fused(InferenceSession(MODEL)) == 1


def test_options_outlast_a_block():
    with ortnorm.patch():
        options = optimizing()
    assert fused(InferenceSession(MODEL, options)) == 1
    assert fused(InferenceSession(MODEL)) is None


def test_a_session_stays_optimized_after_its_block_and_is_freed_at_once():
    with ortnorm.patch():
        session = InferenceSession(MODEL)
    first = session.report
    session.set_providers([CPU])
    assert session.report is not first
    assert fused(session) == 1
    assert getattr(InferenceSession, METHOD) is STOCK

    gc.disable()
    try:
        reference = weakref.ref(session)
        del session
        assert reference() is None
    finally:
        gc.enable()


def test_the_nearest_choice_of_convolutions_decides(monkeypatch):
    asked, rewrite = [], _rewrite.rewrite
    monkeypatch.setattr(
        _rewrite, "rewrite", lambda *arguments: asked.append(arguments[2].convolutions) or rewrite(*arguments)
    )
    InferenceSession(MODEL, optimizing(convolutions=False))
    with ortnorm.patch():
        with ortnorm.patch(convolutions=False):
            InferenceSession(MODEL)
            InferenceSession(MODEL, optimizing(convolutions=True))
            ortnorm.InferenceSession(MODEL)
        InferenceSession(MODEL)
        ortnorm.InferenceSession(MODEL, optimizing(convolutions=True), convolutions=False)
    assert asked == [False, False, True, True, True, False]  # One rewrite for each session, ours too.


def test_the_nearest_choice_of_matmuls_decides_and_else_that_of_convolutions(monkeypatch):
    asked, rewrite = [], _rewrite.rewrite
    monkeypatch.setattr(_rewrite, "rewrite", lambda *arguments: asked.append(arguments[2]) or rewrite(*arguments))

    def choice(session) -> tuple[bool, bool]:
        return asked[-1].convolutions, asked[-1].matmuls

    assert choice(InferenceSession(MODEL, optimizing())) == (True, True)
    assert choice(InferenceSession(MODEL, optimizing(convolutions=False))) == (False, False)
    assert choice(InferenceSession(MODEL, ortnorm.register(optimizing(matmuls=False)))) == (True, False)
    with ortnorm.patch(matmuls=False):
        assert choice(InferenceSession(MODEL)) == (True, False)
        assert choice(InferenceSession(MODEL, optimizing(convolutions=True))) == (True, False)
        assert choice(InferenceSession(MODEL, optimizing(matmuls=True))) == (True, True)
    with ortnorm.patch(matmuls=True):
        assert choice(InferenceSession(MODEL, optimizing(convolutions=False))) == (False, True)
    assert choice(ortnorm.InferenceSession(MODEL, optimizing(matmuls=True), matmuls=False)) == (True, False)

    options = optimizing()
    options.add_session_config_entry("ortnorm.matmuls", "0")
    assert choice(InferenceSession(MODEL, options)) == (True, False)


def test_subclasses():
    class Counting(InferenceSession):
        calls = 0
        report = "its own"

        def _create_inference_session(self, *args):
            self.calls += 1
            super()._create_inference_session(*args)

    class Plain(InferenceSession):
        pass

    with ortnorm.patch():
        session = Counting(MODEL)
        session.set_providers([CPU])
        assert (session.calls, session.report) == (2, "its own")
        assert fused(Plain(MODEL)) == 1


def test_the_fallback_to_the_cpu_is_optimized(monkeypatch, capsys):
    def failing(self, providers, provider_options, disabled_optimizers=None):
        self._fallback_providers = [CPU]
        if providers != [CPU]:
            raise RuntimeError("no such device")
        STOCK(self, providers, provider_options, disabled_optimizers)

    monkeypatch.setattr(InferenceSession, METHOD, failing)
    with ortnorm.patch():
        assert fused(InferenceSession(MODEL, providers=["CUDAExecutionProvider", CPU])) == 1
    assert "no such device" in capsys.readouterr().out


def test_another_wrapper_is_kept():
    with ortnorm.patch():
        ours = getattr(InferenceSession, METHOD)

        def theirs(self, providers, provider_options, disabled_optimizers=None):
            ours(self, providers, provider_options, disabled_optimizers)

        setattr(InferenceSession, METHOD, theirs)
    assert fused(InferenceSession(MODEL)) is None
    with ortnorm.patch():
        assert fused(InferenceSession(MODEL)) == 1
    assert getattr(InferenceSession, METHOD) is theirs


def test_an_unknown_signature_loads_the_model_unchanged(monkeypatch):
    def changed(self, providers, provider_options, disabled_optimizers=None, novelty=None):
        STOCK(self, providers, provider_options, disabled_optimizers)

    monkeypatch.setattr(InferenceSession, METHOD, changed)
    with pytest.warns(RuntimeWarning, match=METHOD), ortnorm.patch():
        assert fused(InferenceSession(MODEL)) is None
    with pytest.warns(RuntimeWarning, match=METHOD):
        assert fused(InferenceSession(MODEL, optimizing())) is None
    with pytest.warns(RuntimeWarning, match=METHOD):
        assert fused(ortnorm.InferenceSession(norm_model())) == 0
    assert getattr(InferenceSession, METHOD) is changed


@pytest.mark.parametrize(("module", "name"), [(fusion, "fuse"), (_create, "load_kernels")])
def test_a_fault_of_ours_does_not_stop_the_model(module, name, monkeypatch):
    monkeypatch.undo()  # On an older onnxruntime, conftest.py would be the caller.
    monkeypatch.setattr(module, name, lambda *_, **__: 1 / 0)
    with ortnorm.patch(), pytest.warns(RuntimeWarning, match="as it is: division by zero") as caught:
        session = InferenceSession(MODEL)
    assert caught[0].filename == __file__
    assert fused(session) == 0
    assert session.report.warnings == [str(caught[0].message)]


def test_threads_enter_and_leave_in_any_order():
    shared, barrier = onnxruntime.SessionOptions(), threading.Barrier(4, timeout=60)

    def work(seed):
        barrier.wait()
        with ortnorm.patch():
            session = InferenceSession(norm_model(seed).SerializeToString(), shared)
        return len(session.report.fused), session.run(None, {"x": X})[0]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(16)))
    assert getattr(InferenceSession, METHOD) is STOCK
    for seed, (count, got) in enumerate(results):
        assert count == 1
        assert_is_norm_model(got, seed)


def test_registering_alone_imports_and_wraps_nothing():
    script = f"""
import sys, ortnorm
assert "onnxruntime" not in sys.modules
import onnxruntime
before = onnxruntime.InferenceSession.{METHOD}
ortnorm.register(onnxruntime.SessionOptions(), convolutions=False, matmuls=True)
assert "onnx" not in sys.modules and onnxruntime.InferenceSession.{METHOD} is before
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
