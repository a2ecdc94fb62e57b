"""Each example, run as a user would run it."""

import contextlib
import importlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import ortnorm
from support.tool_models import WIDTH, X, assert_is_norm_model, norm_model, run_stock, save

EXAMPLES = Path(__file__).parents[2] / "examples"


def needs(*modules):
    missing = [module for module in modules if find_spec(module) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def run_example(name, *arguments) -> str:
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True, timeout=900)


def test_the_c_program(tmp_path):
    include = os.environ.get("ORTNORM_ORT_INCLUDE")
    if not include:
        pytest.skip("set ORTNORM_ORT_INCLUDE to the folder of onnxruntime's headers")
    header = next(Path(include).rglob("onnxruntime_c_api.h"))
    api = int(re.search(r"#define ORT_API_VERSION (\d+)", header.read_text())[1])
    library = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"), None)
    compiler = shutil.which(os.environ.get("CC", "cc"))
    if not (library and compiler) or api > int(onnxruntime.__version__.split(".")[1]):
        pytest.skip("needs a C compiler, and a libonnxruntime.so as new as the headers")
    (tmp_path / "libonnxruntime.so.1").symlink_to(library)  # The name that the loader looks for.
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-isystem", header.parent, f"-Wl,-rpath,{tmp_path}"]
    build = [compiler, *flags, EXAMPLES / "run_model.c", library, "-o", tmp_path / "run_model"]
    subprocess.run(build, check=True, timeout=300)

    model = ortnorm.optimize(norm_model()).model
    for function in model.functions:  # Only the plugin's kernel can now give the right answer.
        function.node[-1].CopyFrom(type(function.node[-1])(op_type="Neg", input=["X"], output=function.node[-1].output))
    command = [tmp_path / "run_model", ortnorm.get_library_path(), save(model, tmp_path / "m.onnx"), "3"]
    output = subprocess.check_output([*command, str(WIDTH)], input=X.tobytes(), timeout=300)
    assert_is_norm_model(np.frombuffer(output, np.float32).reshape(X.shape))

    wrong = subprocess.run([*command, "7"], input=X.tobytes(), capture_output=True, timeout=300)
    assert wrong.returncode == 1
    assert b"invalid dimensions" in wrong.stderr


@needs("huggingface_hub", "onnxruntime_extensions")
def test_text_to_embedding(tmp_path):
    texts = ["A cat sleeps on the sofa.", "A kitten is napping on the couch.", "Interest rates rose in March."]
    first, *lines = run_example("embed_text.py", tmp_path / "embed.onnx", *texts).splitlines()
    same, near, far = (float(line.split()[0]) for line in lines)
    assert first == "14 norms fused"
    assert same == 1
    assert near > 0.6
    assert far < 0.2


@pytest.mark.slow
@needs("diffusers", "onnxscript", "torch")
def test_sampling_an_image(tmp_path):
    out = run_example("sample_ddpm.py", tmp_path, "--steps", "5", "--images", "1")
    assert "51 GroupNorms fused" in out
    assert float(re.search(r"onnxruntime by (\S+)", out)[1]) < 1e-4
    assert (tmp_path / "sample.png").read_bytes().startswith(b"\x89PNG")


def rays_psutil():
    importlib.import_module("ray")  # It puts its own psutil on the path.
    return importlib.import_module("psutil")


def listening_addresses(processes) -> set[str]:
    psutil = rays_psutil()
    pids = {process.pid for process in processes}
    sockets = (s for s in psutil.net_connections("tcp") if s.pid in pids and s.status == psutil.CONN_LISTEN)
    return {s.laddr.ip.removeprefix("::ffff:") for s in sockets}


@pytest.fixture(params=[signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)], ids=lambda s: s.name)
def ray_port(request, tmp_path):
    """The example's port. At the end it must stop cleanly on the signal."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, EXAMPLES / "serve_ray.py", save(norm_model(), tmp_path / "m.onnx"), "--port", str(port)]
    psutil = rays_psutil()
    as_background_job = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    with open(tmp_path / "log", "w") as log:
        server = psutil.Popen([*as_background_job, *command], stdout=log, stderr=log)
    processes = [server]
    try:
        deadline = time.monotonic() + 300
        while "Serving on" not in (tmp_path / "log").read_text():
            assert server.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.5)
        processes += server.children(recursive=True)  # These include all of Ray's.
        assert listening_addresses(processes) == {"127.0.0.1"}
        yield port
        server.send_signal(request.param)
        assert server.wait(120) == 0
    finally:
        print((tmp_path / "log").read_text())
        with contextlib.suppress(psutil.NoSuchProcess):
            processes += server.children(recursive=True)
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@needs("ray", "starlette")
def test_two_replicas_under_concurrent_requests(ray_port):
    def post(body: str):
        connection = HTTPConnection("127.0.0.1", ray_port, timeout=120)
        try:
            connection.request("POST", "/", body)
            response = connection.getresponse()
            return response.status, json.load(response), response.getheader("X-Replica")
        finally:
            connection.close()

    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal((1 + index % 5, WIDTH), dtype=np.float32) for index in range(60)]
    bad = {7: "{", 19: '{"x": [[1, 2]]}', 23: '{"z": 1}', 31: '{"x": [[1], [2, 3]]}', 43: '{"x": "words"}'}
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(post, (bad.get(i, json.dumps({"x": x.tolist()})) for i, x in enumerate(inputs))))

    for index, (status, body, _) in enumerate(answers):
        if index in bad:
            assert (status, list(body)) == (400, ["error"])
        else:
            assert status == 200
            np.testing.assert_allclose(body["y"], run_stock(norm_model(), inputs[index]), atol=1e-5)
    assert len({replica for _, _, replica in answers}) == 2
