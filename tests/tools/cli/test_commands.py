import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import pytest

import ortnorm
from ortnorm._cli import main
from ortnorm._report import Report, Skipped
from support import convolutions
from support.tool_models import (
    CASES,
    X,
    assert_is_norm_model,
    contents,
    norm_model,
    our_ops,
    parse,
    run_stock,
    save,
    transformer_block,
)


@pytest.fixture
def cli(capfd):
    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        out, err = capfd.readouterr()
        return json.loads(out) if "--json" in arguments else out + err

    return run


@pytest.fixture
def model(tmp_path):
    return save(norm_model(), tmp_path / "mon modèle.onnx")


def in_subprocess(*arguments) -> str:
    """For `bench`, which changes how its process allocates memory."""
    return subprocess.check_output([sys.executable, "-m", "ortnorm", *map(str, arguments)], text=True, timeout=300)


def test_optimize(cli, model, tmp_path):
    out = cli("optimize", model)
    assert "LayerNorm" in out
    assert "1 norm fused, 0 skipped." in out
    cli("optimize", model, tmp_path / "a.onnx", "--all")
    result = cli("optimize", model, "-o", tmp_path / "b.onnx", "--json")
    assert [fused["op"] for fused in result["fused"]] == ["LayerNorm"]
    for name in ("mon modèle.opt.onnx", "a.onnx", "b.onnx"):
        assert our_ops(tmp_path / name) == ["LayerNorm"]


def test_convolutions_are_counted_apart_from_norms_and_can_be_turned_off(cli, tmp_path):
    body = (
        "n = InstanceNormalization(x, s, b)  c = Conv<pads=[1,1,1,1]>(n, w)  y = ConvTranspose<group=64>(c, depthwise)"
    )
    shapes = {"s": (64,), "b": (64,), "w": (64, 64, 3, 3), "depthwise": (64, 1, 3, 3)}
    path = save(convolutions.model(body, "float[1,64,16,16] x", **shapes), tmp_path / "model.onnx")
    for command in ("optimize", "inspect", "verify"):
        assert "1 norm fused, 0 skipped. 1 convolution taken, 1 left." in cli(command, path, "--convolutions")
        assert "convolution taken" not in cli(command, path, "--no-convolutions")
    assert "it is transposed and has groups" in cli("inspect", path, "--convolutions")


@pytest.mark.parametrize("command", ["optimize", "inspect", "verify"])
def test_matmuls_are_counted_apart_and_can_be_turned_off(command, cli, tmp_path):
    path = save(transformer_block(), tmp_path / "model.onnx")
    for flags in (["--convolutions"], ["--no-convolutions", "--matmuls"]):
        assert " and 1 attention taken, 0 left." in cli(command, path, *flags)
    for flag in ("--no-matmuls", "--no-convolutions"):
        assert " taken" not in cli(command, path, flag)


def test_inspect_counts_the_matmuls_that_are_already_ours(cli, tmp_path):
    ortnorm.optimize(transformer_block(), path := tmp_path / "o.onnx", matmuls=True)
    assert "matrix products and 1 attention." in cli("inspect", path).splitlines()[0]


def test_a_matmul_that_is_left_has_its_row(cli, model, monkeypatch):
    report = Report(skipped_matmuls=[Skipped("MatMul", "h", "it is small")])
    monkeypatch.setattr("ortnorm.fusion.fuse", lambda *_, **__: report)
    out = cli("inspect", model)
    for expected in ("0 matrix products taken, 1 left.", "Matrix products and attention left", "it is small"):
        assert expected in " ".join(out.split())
    assert [left["name"] for left in cli("optimize", model, "--json")["skipped_matmuls"]] == ["h"]
    assert report.explain().endswith("Nothing is fused, mostly as it is small.")


def test_inspect_reads_the_files_of_earlier_releases(cli):
    released = CASES.parent / "released"
    assert cli("inspect", released / "0.3/mvn_a.onnx").startswith("Already optimized")
    out = cli("inspect", released / "0.4/groups_gains_softmax.onnx")
    assert "for the CPU, with convolutions and without matrix products." in " ".join(out.split())


def test_output_names(cli, model, tmp_path):
    cli("optimize", model.rename(tmp_path / "m.ONNX"))
    assert ".ort format" in cli("optimize", tmp_path / "m.ONNX", tmp_path / "m.ORT", status=2)
    assert sorted(contents(tmp_path)) == ["m.ONNX", "m.opt.onnx"]


def test_inspect_lists_what_is_already_ours(cli, model, tmp_path):
    cli("optimize", model, optimized := tmp_path / "o.onnx")
    out = cli("inspect", optimized)
    assert out.startswith("Already optimized: 1 ortnorm node, with 1 norm and 0 convolutions.")
    assert "LayerNorm" in out
    assert "0 norms" not in out
    assert f"Written by ortnorm {ortnorm.__version__} for the CPU, with convolutions and with matrix products." in out
    assert [node["op"] for node in cli("inspect", optimized, "--json")["already_fused"]] == ["LayerNorm"]


def test_optimize_prints_each_warning_once(cli, tmp_path):
    out = cli("optimize", CASES / "reports/fuse_ln_pow4.onnx", tmp_path / "out.onnx")
    assert out.count("ortnorm: warning:") == 1


def test_inspect_writes_nothing_and_shows_dimensions(cli, model):
    before = contents(model.parent)
    assert cli("inspect", model).startswith("Optimizing would give: 1 norm fused")
    assert "batch" not in cli("inspect", model)
    assert "batch" in cli("inspect", model, "--dimensions")
    result = cli("inspect", model, "--json")
    assert len(result["fused"]) == 1
    assert {"value": "centred", "axis": 0} in result["dimensions"]["batch"]
    assert contents(model.parent) == before


@pytest.mark.parametrize("command", ["optimize", "inspect", "verify"])
def test_names_stay_text(command, cli, tmp_path):
    name = "[/bold][link=x]:smile:\x1b]0;title\x07"
    model = norm_model()
    model.graph.node[-1].output[0] = model.graph.output[0].name = name
    out = cli(command, save(model, tmp_path / "m.onnx"))
    assert r"[/bold][link=x]:smile:\x1b]0;title\x07" in out
    assert "\x1b" not in out


@pytest.mark.parametrize("command", ["optimize", "inspect", "verify", "bench", "lower"])
def test_a_bad_file_is_one_line(command, model, capfd, monkeypatch):
    monkeypatch.setattr("ortnorm._timing.keep_freed_memory", lambda: None)
    model.write_bytes(model.read_bytes()[:1000])
    assert main([command, str(model)]) == 2
    assert capfd.readouterr() == (
        "",
        f"ortnorm: error: {model}: is truncated or corrupt: its 1,000 bytes do not parse\n",
    )


def test_verify(cli, model, tmp_path):
    assert "Outputs match" in cli("verify", model)
    ortnorm.optimize(model, tmp_path / "right.onnx")
    result = cli("verify", model, tmp_path / "right.onnx", "--shape", "batch=5", "--json")
    assert result["ok"]
    assert result["inputs"] == {"x": [5, 160]}

    ortnorm.optimize(norm_model(seed=1), tmp_path / "wrong.onnx")
    assert "DIFFERS" in cli("verify", model, tmp_path / "wrong.onnx", status=1)
    assert cli("verify", model, tmp_path / "wrong.onnx", "--tolerance", "100", "--json")["ok"]


def test_verify_with_stored_inputs(cli, model, tmp_path):
    np.savez(tmp_path / "in.npz", x=X.astype(np.float64))
    assert cli("verify", model, "--inputs", tmp_path / "in.npz", "--json")["inputs"] == {"x": [3, 160]}


def test_verify_bfloat16_inputs_and_outputs(cli, tmp_path):
    text = "g (bfloat16[n, 8] x) => (bfloat16[n, 8] y) {{ a = Cast <to = 1> (x) b = {}(a) y = Cast <to = 16> (b) }}"
    paths = [save(parse(text.format(op)), tmp_path / f"{op}.onnx") for op in ("Relu", "Abs")]
    assert cli("verify", paths[0], "--json")["outputs"][0]["error"] == 0
    assert "DIFFERS" in cli("verify", *paths, status=1)


def test_verify_says_when_stock_cannot_run_the_original(cli):
    out = cli("verify", CASES / "reports/ms_gn_nhwc.onnx", status=2)
    assert "nothing to compare with" in out
    assert out.count("\n") == 1


def test_bench_needs_no_model():
    out = in_subprocess("bench", "--seconds", "0", "--threads", "1", "--shape", "height=8", "--shape", "width=8")
    for expected in ("4 norms fused", "Outputs match", "InstanceNormalization", "GroupNormConv", "speedup"):
        assert expected in out


def test_bench_a_model(model):
    result = json.loads(in_subprocess("bench", model, "--seconds", "0", "--shape", "x=512,160", "--json"))
    assert result["ok"]
    assert min(result["stock_seconds"], result["ortnorm_seconds"], result["speedup"]) > 0
    assert "LayerNorm" in result["shares"]["ortnorm"].keys() - result["shares"]["stock"].keys()
    assert [sum(shares.values()) for shares in result["shares"].values()] == pytest.approx([1, 1])


def test_bench_says_when_its_inputs_are_made_up(model, tmp_path):
    np.savez(tmp_path / "in.npz", x=X)
    assert "made-up inputs and sizes (batch=1)" in in_subprocess("bench", model, "--seconds", "0")
    assert "made" not in in_subprocess("bench", model, "--seconds", "0", "--inputs", tmp_path / "in.npz").replace(
        str(model), ""
    )


def test_lower(cli, model, tmp_path):
    cli("optimize", model, tmp_path / "m.onnx")
    assert cli("lower", tmp_path / "m.onnx", "--expand", "--json")["lowered"] == {"LayerNorm": 1}
    lowered = onnx.load(tmp_path / "m.lowered.onnx")
    assert not any("Norm" in node.op_type for node in lowered.graph.node)
    assert_is_norm_model(run_stock(lowered))
    assert "need --to stablehlo" in cli("lower", model, "--strict", status=2)


def test_lower_to_stablehlo(cli, tmp_path):
    path = save(parse("g (float[n, 4] x) => (float[n, 4] y) { y = local.Mystery(x) }"), tmp_path / "m.onnx")
    assert "Mystery" in cli("lower", path, "--to", "stablehlo", "--strict", status=2)
    assert not path.with_suffix(".mlir").exists()
    assert "1 custom call left" in cli("lower", path, "--to", "stablehlo")
    result = cli("lower", path, "--to", "stablehlo", "--shape", "n=7", "--json")
    assert [call["op_type"] for call in result["custom_calls"]] == ["Mystery"]
    assert "tensor<7x4xf32>" in path.with_suffix(".mlir").read_text()


def test_info(cli):
    result = cli("info", "--json")
    assert result["versions"]["ortnorm"] == ortnorm.__version__
    assert result["isa"] in result["available_isas"]
    assert Path(result["library_path"]).is_file()
    assert result["library_path"] in cli("info")


@pytest.mark.parametrize("absent", ["onnxruntime-gpu", None])
def test_info_warns_of_two_runtimes(absent, cli, monkeypatch):
    def version(name):
        if name == absent:
            raise metadata.PackageNotFoundError(name)
        return "1.0"

    monkeypatch.setattr(metadata, "version", version)
    assert ("both installed" in cli("info")) is (absent is None)


@pytest.mark.parametrize("arguments", [[], ["bench", "--threads", "0"], ["verify", "m.onnx", "--shape", "x=1,-3"]])
def test_bad_arguments(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "error" in capsys.readouterr().err
