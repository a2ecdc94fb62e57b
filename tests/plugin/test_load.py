"""Many threads, many sessions, forks and scarce memory. Each runs in a process of its own, as a script."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import ortnorm
from ortnorm._ops import DOMAIN
from support.nodes import load, make_model


def model():
    nodes = [
        helper.make_node("GroupNorm", ["x"], ["a"], domain=DOMAIN, num_groups=2, activation="silu"),
        helper.make_node("LayerNorm", ["a", "", "", "x"], ["y"], domain=DOMAIN),
    ]
    return make_model(nodes, {"x": (np.float32, ["n", "c", "w"])}, ["y"])


def sample(seed, large=False):
    rng = np.random.default_rng(seed)
    return rng.standard_normal(
        (rng.integers(1, 4), 2 * rng.integers(1, 9), 9000 if large else rng.integers(1, 70)), np.float32
    )


def memory(field="VmRSS"):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) << 10


def shared_session():
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = False  # Its growth would hide a leak, or look like one.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = load(model(), threads=2, options=options)
    inputs = [sample(seed, large=seed == 0) for seed in range(125)]
    serial = [session.run(None, {"x": x})[0].tobytes() for x in inputs]

    def client(first, calls):
        return all(
            session.run(None, {"x": inputs[k % 125]})[0].tobytes() == serial[k % 125]
            for k in range(first, first + calls)
        )

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(client, range(16), [1250] * 16))
        warm = memory()
        assert all(pool.map(client, range(16), [5000] * 16))
    assert memory() - warm < 16 << 20


def many_sessions():
    def churn(count):
        for _ in range(count):
            load(model()).run(None, {"x": sample(0)})

    churn(100)
    warm = memory()
    churn(900)
    assert memory() - warm < 4 << 20
    globals()["alive_at_exit"] = load(model(), threads=2, standard_ops=True)


def work(seed):
    x = sample(seed, large=True)
    return load(model(), threads=2).run(None, {"x": x})[0].tobytes() + ortnorm.layer_norm(x, threads=2).tobytes()


def children():
    serial = [work(seed) for seed in range(4)]
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(work, range(4)) == serial


def failed_allocation():
    """The kernel needs the float16 scale as float32, and the limit leaves room for little more than Y."""
    node = helper.make_node("LayerNorm", ["x", "x"], ["y"], domain=DOMAIN)
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = False
    session = load(make_model([node], {"x": (np.float16, ["n"])}, ["y"]), options=options)
    x = np.ones(1 << 26, np.float16)
    resource = pytest.importorskip("resource")
    resource.setrlimit(resource.RLIMIT_AS, (memory("VmSize") + 3 * x.nbytes // 2, -1))
    with pytest.raises(Exception, match="ortnorm: out of memory"):
        session.run(None, {"x": x})
    with pytest.raises(MemoryError):
        ortnorm.layer_norm(x, x, threads=1)
    assert session.run(None, {"x": x[:5]})[0].tolist() == [0] * 5


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("scenario", [shared_session, many_sessions, children, failed_allocation])
def test_scenario(scenario):
    path = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, __file__, scenario.__name__]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]]()
