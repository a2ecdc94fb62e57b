import ctypes
import os
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import ortnorm
from ortnorm import _core
from ortnorm._ops import DOMAIN
from support.nodes import load, make_model, run


def pow_model(domain):
    node = helper.make_node("Pow", ["x", "e"], ["y"], domain=domain)
    return make_model([node], {"x": (np.int64, [1]), "e": (np.int64, [1])}, ["y"])


def is_exact(session):
    """onnxruntime's own Pow goes through double."""
    return run(session, {"x": np.array([3]), "e": np.array([39])})[0][0] == 3**39


def test_register_returns_the_options_and_can_be_repeated():
    options = onnxruntime.SessionOptions()
    assert ortnorm.register(ortnorm.register(options)) is options
    options.register_custom_ops_library(ortnorm.get_library_path())
    assert is_exact(load(pow_model(DOMAIN), options=options))


def test_standard_nodes_are_left_alone_unless_asked_for():
    options = onnxruntime.SessionOptions()
    assert not is_exact(load(pow_model(""), options=options))
    assert is_exact(load(pow_model(""), standard_ops=True, options=options))
    assert is_exact(load(pow_model(""), standard_ops=True, options=options))
    assert not is_exact(load(pow_model("")))


def test_something_other_than_options():
    with pytest.raises(TypeError, match="SessionOptions"):
        ortnorm.register("model.onnx")


def test_registering_imports_nothing_heavy():
    code = (
        "import sys, onnxruntime; before = set(sys.modules); import ortnorm;"
        "ortnorm.register(onnxruntime.SessionOptions()); print(*set(sys.modules) - before)"
    )
    added = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=300).split()
    assert {name.split(".")[0] for name in added} - sys.stdlib_module_names == {"ortnorm"}
    assert not {"ortnorm._core", "ortnorm._session"}.intersection(added)


def test_the_instruction_set_can_be_forced(isa):
    assert _core.isa() == isa


def test_an_instruction_set_that_is_not_there(monkeypatch):
    monkeypatch.setenv("ORTNORM_ISA", "abacus")
    with pytest.raises(Exception, match=r"ORTNORM_ISA is 'abacus'.*baseline"):
        ortnorm.register(onnxruntime.SessionOptions())


def test_an_older_runtime_gets_a_clear_message():
    messages = []
    create_status = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p)(
        lambda _, text: messages.append(text) or 1
    )
    table = (ctypes.c_void_p * 1)(ctypes.cast(create_status, ctypes.c_void_p))
    version = ctypes.create_string_buffer(b"1.16.3")
    get_api = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_uint32)(lambda v: ctypes.addressof(table) if v <= 16 else None)
    get_version = ctypes.CFUNCTYPE(ctypes.c_void_p)(lambda: ctypes.addressof(version))
    base = (ctypes.c_void_p * 2)(ctypes.cast(get_api, ctypes.c_void_p), ctypes.cast(get_version, ctypes.c_void_p))
    assert ctypes.CDLL(ortnorm.get_library_path()).RegisterCustomOps(None, base) == 1
    assert messages == [b"ortnorm: onnxruntime is version 1.16.3, but it must be 1.20 or newer"]


@pytest.mark.skipif(not (shutil.which("readelf") and shutil.which("c++")), reason="needs binutils and a compiler")
def test_the_library_stands_alone():
    path = ortnorm.get_library_path()
    assert subprocess.check_output(["nm", "-D", "--defined-only", "-j", path], text=True, timeout=300).split() == [
        "RegisterCustomOps"
    ]
    needed = [
        line
        for line in subprocess.check_output(["readelf", "-d", path], text=True, timeout=300).splitlines()
        if "NEEDED" in line
    ]
    assert not [line for line in needed if "python" in line or "onnxruntime" in line or "cuda" in line]
    archive = subprocess.check_output(["c++", "-print-file-name=libstdc++.a"], text=True, timeout=300).strip()
    assert not (os.path.isabs(archive) and [line for line in needed if "libstdc++" in line])


@pytest.mark.parametrize("standard_ops", [False, True])
def test_a_session_s_copy_of_its_options_can_be_registered_again(standard_ops):
    model = pow_model("" if standard_ops else DOMAIN)
    session = load(model, standard_ops=standard_ops)
    for _ in range(3):
        options = ortnorm.register(ortnorm.register(session.get_session_options()))
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        assert is_exact(session)


@pytest.mark.parametrize("first", ["the user", "ortnorm"])
def test_extensions_that_are_there_already(first):
    extensions = pytest.importorskip("onnxruntime_extensions")
    options = onnxruntime.SessionOptions()
    if first == "the user":
        options.register_custom_ops_library(extensions.get_library_path())
    else:
        ortnorm.register(options, extensions=True)
    node = helper.make_node("NegPos", ["x"], ["negative", "positive"], domain="ai.onnx.contrib")
    model = make_model([node], {"x": (np.float32, [2])}, node.output)
    for _ in range(2):
        session = load(model, options=ortnorm.register(options, extensions=True))
        assert session.run(None, {"x": np.float32([-1, 2])})[1].tolist() == [0, 2]
        options = session.get_session_options()
