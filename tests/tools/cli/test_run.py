import json
import subprocess
import sys

import pytest

from ortnorm._cli import main
from support.tool_models import norm_model, save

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


@pytest.mark.parametrize(("words", "message"), [([], "name a script"), (["absent.py"], "no script 'absent.py'")])
def test_a_program_is_needed(words, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", *words])
    assert message in capsys.readouterr().err
