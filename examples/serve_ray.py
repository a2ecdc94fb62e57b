"""A model behind Ray Serve: two replicas on this machine's loopback interface, until Ctrl-C or SIGTERM.

    pip install ".[serve]"
    python examples/serve_ray.py model.onnx
    curl 127.0.0.1:8000 -d '{"x": [[1, 2, 3, 4]]}'

A request is a JSON object of nested lists, by input name. So is the answer, by output name.
"""

import argparse
import asyncio
import contextlib
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads this as it is imported.

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from starlette.requests import Request
from starlette.responses import JSONResponse

import ortnorm

NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}


class Model:
    """One replica. A session cannot be pickled, so each replica makes its own."""

    def __init__(self, path: str, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = ortnorm.InferenceSession(path, options)
        types = {value.name: value.type.removeprefix("tensor(")[:-1] for value in self.session.get_inputs()}
        self.dtypes = {name: np.dtype(NUMPY_NAMES.get(kind, kind)) for name, kind in types.items()}

    async def __call__(self, request: Request) -> JSONResponse:
        headers = {"X-Replica": str(os.getpid())}
        try:
            return JSONResponse(await asyncio.to_thread(self.answer, await request.json()), headers=headers)
        except (ValueError, TypeError, OverflowError, Fail, InvalidArgument, RuntimeException) as error:
            return JSONResponse({"error": str(error)}, status_code=400, headers=headers)

    def answer(self, body: object) -> dict[str, list]:
        if not isinstance(body, dict) or body.keys() != self.dtypes.keys():
            raise ValueError(f"send a JSON object with the keys {list(self.dtypes)}")
        outputs = self.session.run(None, {name: np.array(body[name], dtype) for name, dtype in self.dtypes.items()})
        return {value.name: array.tolist() for value, array in zip(self.session.get_outputs(), outputs, strict=True)}


def bind_grpc_to_loopback() -> None:
    """Runs in each worker. A replica opens a gRPC port on every interface, and Ray has no setting for that."""
    import grpc

    make_server = grpc.aio.server

    def make_local_server(*arguments, **options):
        server = make_server(*arguments, **options)
        add_port = server.add_insecure_port
        server.add_insecure_port = lambda address: add_port(address.replace("[::]", "127.0.0.1"))
        return server

    grpc.aio.server = make_local_server


def interrupt_on_signals() -> None:
    """Makes SIGINT and SIGTERM raise KeyboardInterrupt. A shell's background job starts with SIGINT ignored."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


@contextlib.contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    """A Ray instance that listens on loopback and contacts nobody. On a cluster, call `ray.init()` instead."""
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks the clouds' metadata servers where it runs, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.setdefault("PYTHONUSERBASE", os.path.expanduser("~/.local"))
        os.environ["HOME"] = home
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        # On Linux too, this takes 127.0.0.1 as the node's address, instead of the route to a public DNS server.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        # On a busy machine, Ray's low priority for workers keeps its proxy from starting in the time that it allows.
        os.environ.setdefault("RAY_worker_niceness", "0")
        os.environ.setdefault("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "30")
        import ray  # It reads the environment as it is imported.

        ray.init(
            "local",
            num_cpus=cpus,
            num_gpus=0,
            resources={"TPU": 0},  # Finding a TPU would also lead to a metadata server.
            include_dashboard=False,
            runtime_env={"worker_process_setup_hook": bind_grpc_to_loopback},
            _temp_dir=home,
        )
        try:
            yield
        finally:
            ray.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each replica")
    arguments = parser.parse_args()

    interrupt_on_signals()
    with contextlib.suppress(KeyboardInterrupt), local_ray(arguments.replicas * arguments.threads):
        interrupt_on_signals()  # Ray has put in a handler of its own, which exits with an error.
        from ray import serve

        serve.start(http_options={"host": "127.0.0.1", "port": arguments.port})
        deployment = serve.deployment(
            Model, num_replicas=arguments.replicas, ray_actor_options={"num_cpus": arguments.threads}
        )
        serve.run(deployment.bind(str(arguments.model.absolute()), arguments.threads))
        print(f"Serving on http://127.0.0.1:{arguments.port}", flush=True)
        while True:
            time.sleep(1)  # signal.pause() would sleep through a signal that one of Ray's threads receives.


if __name__ == "__main__":
    main()
