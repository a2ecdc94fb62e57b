import json
import multiprocessing
import os
import subprocess
import sys

import pytest

from ortnorm._cli import main
from support.tool_models import norm_model, posix_only, save

SCRIPT = """
import json, sys
from onnxruntime import InferenceSession
import neighbour

if __name__ == "__main__":
    session = InferenceSession(sys.argv[1])
    print(json.dumps({"argv": sys.argv, "fused": len(session.report.fused), "main": sys.modules["__main__"].__file__}))
    neighbour.finish()
"""


def run(folder, finish, *arguments, cwd):
    folder.mkdir(exist_ok=True)
    (folder / "script.py").write_text(SCRIPT)
    (folder / "neighbour.py").write_text(f"def finish():\n    {finish}\n")
    command = [sys.executable, "-m", "ortnorm", "run", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)


def test_a_script_gets_its_arguments_its_folder_and_its_exit_status(tmp_path):
    save(norm_model(), tmp_path / "m.onnx")
    words = ["app/script.py", "m.onnx", "--help", "-m", "--", "--no-convolutions"]
    result = run(tmp_path / "app", "raise SystemExit(7)", *words, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (7, "")
    assert json.loads(result.stdout) == {"argv": words, "fused": 1, "main": "app/script.py"}


def test_a_module_runs_and_its_error_is_its_own(tmp_path):
    save(norm_model(), tmp_path / "m.onnx")
    result = run(tmp_path, "raise ValueError('mine')", "--no-convolutions", "-m", "script", "m.onnx", cwd=tmp_path)
    assert json.loads(result.stdout)["fused"] == 1
    assert result.returncode == 1
    assert result.stderr.startswith("Traceback")
    assert result.stderr.endswith("ValueError: mine\n")


WORKERS = """
import multiprocessing, sys

def work(path):
    import onnxruntime
    return len(onnxruntime.InferenceSession(path).report.fused), getattr(sys, "is_customized", False)

if __name__ == "__main__":
    assert "onnxruntime" not in sys.modules
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        print(*pool.apply(work, ["m.onnx"]))
"""


def ortnorm_run(folder, *arguments, **variables):
    save(norm_model(), folder / "m.onnx")
    added = {name: os.pathsep.join([str(value), os.environ.get(name, "")]) for name, value in variables.items()}
    command = [sys.executable, "-m", "ortnorm", "run", *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | added, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_are_reached_and_keep_their_own_sitecustomize(method, tmp_path):
    (tmp_path / "serve.py").write_text(WORKERS)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import sys; sys.is_customized = True")
    result = ortnorm_run(tmp_path, "--verbose", "--no-matmuls", "serve.py", method, PYTHONPATH=tmp_path / "site")
    assert (result.stdout, result.stderr) == ("1 True\n", "ortnorm: m.onnx: 1 norm fused, 0 skipped.\n")


SETTINGS = """
import onnxruntime
from ortnorm._session import _rewrite

rewrite = _rewrite.rewrite
_rewrite.rewrite = lambda *arguments: print(arguments[2].convolutions, arguments[2].matmuls) or rewrite(*arguments)
onnxruntime.InferenceSession("m.onnx")
options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.disable_prepacking", "1")
onnxruntime.InferenceSession("m.onnx", options)
"""


@pytest.mark.parametrize(
    ("flags", "want"),
    [
        ([], ["True True", "True False"]),
        (["--no-matmuls"], ["True False"] * 2),
        (["--no-convolutions"], ["False False"] * 2),
    ],
)
def test_a_flag_turns_a_choice_off_and_its_absence_leaves_it_open(flags, want, tmp_path):
    (tmp_path / "show.py").write_text(SETTINGS)
    assert ortnorm_run(tmp_path, *flags, "show.py").stdout.splitlines() == want


@posix_only
def test_a_console_script(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/speak").write_text(f"#!{sys.executable}\n{WORKERS}    sys.exit(5)")
    (tmp_path / "bin/speak").chmod(0o755)
    result = ortnorm_run(tmp_path, "speak", "spawn", PATH=tmp_path / "bin")
    assert (result.returncode, result.stdout, result.stderr) == (5, "1 False\n", "")


@posix_only
def test_a_shell_script_and_a_python_that_ignores_its_environment(tmp_path):
    (tmp_path / "bin").mkdir()
    for name, text in {"start": "#!/bin/sh\nexit 3", "bin/alone": f"#!{sys.executable} -E\nexit(4)"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    assert ortnorm_run(tmp_path, "./start").returncode == 3
    result = ortnorm_run(tmp_path, "alone", PATH=tmp_path / "bin")
    assert result.returncode == 4
    assert "with -E, which ignores the patch" in result.stderr


@pytest.mark.parametrize(("words", "message"), [([], "name a script"), (["absent.py"], "no script 'absent.py'")])
def test_a_program_is_needed(words, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", *words])
    assert message in capsys.readouterr().err
