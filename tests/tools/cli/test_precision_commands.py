"""`--precision` on each command, and the sweep under it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import ortnorm
from ortnorm._cli import main
from support.tool_models import norm_model, save, transformer_block
from sweep.check import check


@pytest.fixture
def model(tmp_path):
    return save(transformer_block(), tmp_path / "m.onnx")


@pytest.fixture
def fast(model):
    ortnorm.optimize(model, path := model.with_name("fast.onnx"), matmuls=True, precision="fast")
    return path


@pytest.fixture
def command(capfd):
    def call(*words):
        assert main(list(map(str, words))) == 0
        text = capfd.readouterr().out
        return json.loads(text) if "--json" in words else " ".join(text.split())

    return call


def test_optimize_and_inspect_show_it(command, model):
    assert "precision" not in command("inspect", model).replace(str(model), "")
    assert "Fast precision is allowed in" in command("inspect", model, "--precision", "fast")
    result = command("optimize", model, "--matmuls", "--precision", "fast", "--json")
    output, nodes = result["output"], result["fast_nodes"]
    assert f"The file allows fast precision in {nodes} nodes." in command("inspect", output)
    assert f"Full precision is restored in {nodes} nodes." in command("inspect", output, "--precision", "full")
    known = command("inspect", output, "--json")
    assert (known["optimized_by"]["precision"], known["already_fast"]) == ("fast", nodes)


@pytest.mark.parametrize("name", ["optimize", "inspect", "verify", "bench", "run"])
def test_an_unknown_value_is_refused(name, model, capfd):
    with pytest.raises(SystemExit, match="2"):
        main([name, "--precision", "turbo", str(model)])
    assert "invalid choice: 'turbo'" in capfd.readouterr().err


def test_verify_s_tolerances_follow_the_precision(command, model, fast):
    def tolerances(*words):
        result = command("verify", model, *words, "--json")
        return result["tolerance"], max(node["tolerance"] for node in result["nodes"])

    assert tolerances() == tolerances(fast, "--precision", "full") == (1e-4, 1e-4)
    assert tolerances("--precision", "fast") == tolerances(fast) == (5e-3, 2e-3)
    assert tolerances(fast, "--tolerance", "0.1") == (0.1, 0.1)


def test_a_node_without_the_permission_keeps_its_tolerance(command, tmp_path):
    result = command("verify", save(norm_model(), tmp_path / "m.onnx"), "--no-matmuls", "--precision", "fast", "--json")
    assert [node["tolerance"] for node in result["nodes"]] == [1e-4]


@pytest.mark.parametrize(("words", "chosen"), [((), "full"), (("--precision", "fast"), "fast")])
def test_bench_shows_both_precisions(words, chosen, command, model):
    result = command("bench", model, "--seconds", "0", "--threads", "1", *words, "--json")
    figures = result["precisions"]
    assert figures.keys() == {"full", "fast"}
    assert (result["report"]["precision"], result["speedup"]) == (chosen, figures[chosen]["speedup"])
    assert figures["full"]["relative_l2"] < 1e-6
    assert figures["full"]["relative_l2"] <= figures["fast"]["relative_l2"] < 2e-3
    assert "Each precision against stock" in command("bench", model, "--seconds", "0", "--threads", "1", *words)


def test_bench_shows_one_where_no_node_takes_it(command, tmp_path):
    result = command(
        "bench", save(norm_model(), tmp_path / "m.onnx"), "--no-matmuls", "--seconds", "0", "--threads", "1", "--json"
    )
    assert result["precisions"].keys() == {"full"}


def test_run_hands_it_to_the_program_and_its_workers(model, tmp_path):
    code = f"import onnxruntime; print(onnxruntime.InferenceSession({str(model)!r}).report.precision, flush=True)"
    script = tmp_path / "script.py"
    script.write_text(f"{code}\nimport subprocess, sys\nsubprocess.run([sys.executable, '-c', {code!r}])")
    words = [sys.executable, "-m", "ortnorm", "run", "--precision", "fast", script]
    assert subprocess.check_output(words, text=True, timeout=120).split() == ["fast", "fast"]


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("sweep/samples/*.onnx")), ids=lambda p: p.stem)
def test_the_sweep_s_samples_pass_in_fast_precision(path):
    outcome = check(path, ["fast"])
    assert outcome.runs
    assert not outcome.faults
