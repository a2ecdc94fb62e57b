"""Each example, run as a user would run it."""

import importlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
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
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True)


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
    subprocess.run([compiler, *flags, EXAMPLES / "run_model.c", library, "-o", tmp_path / "run_model"], check=True)

    model = ortnorm.optimize(norm_model()).model
    for function in model.functions:  # Only the plugin's kernel can now give the right answer.
        function.node[-1].CopyFrom(type(function.node[-1])(op_type="Neg", input=["X"], output=function.node[-1].output))
    command = [tmp_path / "run_model", ortnorm.get_library_path(), save(model, tmp_path / "m.onnx"), "3"]
    output = subprocess.check_output([*command, str(WIDTH)], input=X.tobytes())
    assert_is_norm_model(np.frombuffer(output, np.float32).reshape(X.shape))

    wrong = subprocess.run([*command, "7"], input=X.tobytes(), capture_output=True)
    assert wrong.returncode == 1
    assert b"invalid dimensions" in wrong.stderr


@needs("huggingface_hub", "onnxruntime_extensions")
def test_text_to_embedding(tmp_path):
    texts = ["A cat sleeps on the sofa.", "A kitten is napping on the couch.", "Interest rates rose in March."]
    first, *lines = run_example("embed_text.py", tmp_path / "embed.onnx", *texts).splitlines()
    same, near, far = (float(line.split()[0]) for line in lines)
    assert first == "13 norms fused"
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


def listening_addresses(pid: int) -> set[str]:
    """Of a process and its descendants, which include all of Ray's."""
    importlib.import_module("ray")  # It puts its own psutil on the path.
    psutil = importlib.import_module("psutil")

    processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    pids = {process.pid for process in processes}
    sockets = (s for s in psutil.net_connections("tcp") if s.pid in pids and s.status == psutil.CONN_LISTEN)
    return {s.laddr.ip.removeprefix("::ffff:") for s in sockets}


@pytest.fixture
def ray_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, EXAMPLES / "serve_ray.py", save(norm_model(), tmp_path / "m.onnx"), "--port", str(port)]
    with open(tmp_path / "log", "w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            for _ in range(300):
                if "Serving on" in (tmp_path / "log").read_text():
                    break
                with pytest.raises(subprocess.TimeoutExpired):
                    server.wait(1)
            assert listening_addresses(server.pid) == {"127.0.0.1"}
            yield port
        finally:
            server.send_signal(signal.SIGINT)
            print((tmp_path / "log").read_text())
    assert server.returncode == 0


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
