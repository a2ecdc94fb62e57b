import json
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as native

import ortnorm
from ortnorm import _core
from ortnorm._session import _providers
from support.tool_models import CASES, X, assert_is_norm_model, contents, norm_model, our_ops, parse, save

pytestmark = pytest.mark.filterwarnings("error")

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
DATA_FOLDER = "session.model_external_initializers_file_folder_path"


def check(session, seed=0, fused=1):
    assert len(session.report.fused) == fused
    assert_is_norm_model(session.run(None, {"x": X})[0], seed)


@pytest.mark.parametrize("case", sorted(CASES.glob("*/*.onnx")), ids=lambda path: path.stem)
def test_every_case_on_repeated_runs(case):
    tolerance = json.loads(case.with_name("manifest.json").read_text())[case.stem]["tolerance"]
    session = ortnorm.InferenceSession(case)
    with np.load(case.with_suffix(".npz")) as stored:
        for run in sorted({key.split("/")[0] for key in stored}) * 2:
            feeds = {key.split("/", 2)[2]: stored[key] for key in stored if key.startswith(f"{run}/in/")}
            for index, got in enumerate(session.run(None, feeds)):
                want = stored[f"{run}/out/{index}"]
                assert got.shape == want.shape
                if got.dtype.kind == "i":
                    np.testing.assert_array_equal(got, want)
                else:
                    bound = tolerance * np.abs(want).max(initial=1)
                    np.testing.assert_allclose(got.astype(np.float64), want, rtol=0, atol=bound)


@pytest.mark.parametrize("kind", ["str", "path", "bytes", "proto", "ir"])
def test_every_kind_of_source(kind, tmp_path):
    path = save(norm_model(), tmp_path / "un modèle.onnx")
    source = {"str": str(path), "path": path, "bytes": path.read_bytes(), "proto": norm_model(), "ir": ir.load(path)}
    session = ortnorm.InferenceSession(source[kind])
    assert isinstance(session, onnxruntime.InferenceSession)
    check(session)
    session.set_providers([CPU])
    check(session)


def test_every_argument_by_onnxruntimes_name(tmp_path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    session = ortnorm.InferenceSession(
        path_or_bytes=norm_model().SerializeToString(),
        sess_options=options,
        providers=[CPU],
        provider_options=[{}],
        disabled_optimizers=["NchwcTransformer"],
        enable_fallback=0,
        read_config_from_model=0,
    )
    check(session)
    assert session.get_session_options().intra_op_num_threads == 1
    assert our_ops(tmp_path / "loaded.onnx") == ["LayerNorm"]
    check(ortnorm.InferenceSession(model=norm_model(), providers=[(CPU, {})]))
    with pytest.raises(TypeError, match="one model"):
        ortnorm.InferenceSession()


@pytest.mark.parametrize("ir_version", [3, 8])
def test_it_describes_the_model_as_onnxruntime_does(ir_version, tmp_path):
    model = norm_model(opset=8, ir_version=ir_version)
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    path = save(model, tmp_path / "m.onnx")

    def describe(session):
        values = (session.get_inputs(), session.get_outputs(), session.get_overridable_initializers())
        described = [[(value.name, value.type, value.shape) for value in group] for group in values]
        return described, session.get_modelmeta().custom_metadata_map, session.get_providers(), session._model_path

    assert describe(ortnorm.InferenceSession(path)) == describe(onnxruntime.InferenceSession(path))


def test_options_serve_again_and_no_file_is_left(tmp_path):
    paths = [save(norm_model(seed), tmp_path / str(seed) / "m.onnx", "weights") for seed in range(3)]
    before, options = contents(tmp_path), onnxruntime.SessionOptions()
    for seed in range(2):
        session = ortnorm.InferenceSession(paths[seed], options)
        session.set_providers([CPU])
        check(session, seed)
    assert_is_norm_model(onnxruntime.InferenceSession(paths[2], options).run(None, {"x": X})[0], seed=2)
    assert contents(tmp_path) == before


@pytest.mark.skipif(onnxruntime.__version__.startswith("1.20."), reason="the setting is newer")
def test_bytes_with_a_data_folder_in_the_options(tmp_path):
    path = save(norm_model(), tmp_path / "m.onnx", "weights")
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry(DATA_FOLDER, str(tmp_path))
    check(ortnorm.InferenceSession(path.read_bytes(), options))


def test_an_ort_file_loads_as_it_is(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    onnxruntime.InferenceSession(norm_model().SerializeToString(), options)
    for source in (tmp_path / "m.ort", (tmp_path / "m.ort").read_bytes()):
        check(ortnorm.InferenceSession(source), fused=0)


def test_a_model_that_cannot_be_rewritten_runs_as_it_is(monkeypatch):
    monkeypatch.undo()  # On an older onnxruntime, conftest.py would be the caller.
    model = norm_model()
    model.training_info.add()
    with pytest.warns(RuntimeWarning, match="as it is: .*training_info") as caught:
        session = ortnorm.InferenceSession(model.SerializeToString())
    assert caught[0].filename == __file__
    check(session, fused=0)


def test_a_refused_object_raises_the_refusal(capsys):
    with pytest.raises(ValueError, match="has no graph"):
        ortnorm.InferenceSession(onnx.ModelProto())
    assert not capsys.readouterr().out


def test_weights_supplied_through_the_options(tmp_path):
    model = norm_model()
    path = save(model, tmp_path / "m.onnx", "weights")
    path.with_name("weights").unlink()
    arrays = [onnx.numpy_helper.to_array(weight).copy() for weight in model.graph.initializer]
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in arrays]
    options = onnxruntime.SessionOptions()
    options.add_external_initializers([weight.name for weight in model.graph.initializer], values)
    assert_is_norm_model(ortnorm.InferenceSession(path, options).run(None, {"x": X})[0], 0)


def test_errors_keep_onnxruntimes_types_and_gain_the_cause(tmp_path):
    with pytest.raises(native.NoSuchFile):
        ortnorm.InferenceSession(tmp_path / "absent.onnx")
    (tmp_path / "m.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(native.InvalidProtobuf, match="Git LFS pointer"):
        ortnorm.InferenceSession(tmp_path / "m.onnx")
    with pytest.raises(native.Fail, match="Unheard"):
        ortnorm.InferenceSession(parse("g (float x) => (float y) { y = local.Unheard(x) }").SerializeToString())


@pytest.mark.parametrize(
    ("providers", "cuda_built", "want"),
    [
        ([CPU], False, "CPU"),
        (["AzureExecutionProvider", CPU], False, "CPU"),
        ([CUDA, CPU], True, "CUDA"),
        ([CUDA, CPU], False, "OTHER"),
        ([TENSORRT, CUDA, CPU], True, "OTHER"),
        (["OpenVINOExecutionProvider", CPU], True, "OTHER"),
    ],
)
def test_where_there_are_kernels(providers, cuda_built, want, monkeypatch):
    monkeypatch.setattr(_core, "cuda_built", lambda: cuda_built)
    assert _providers.device_of(providers).name == want


def loaded_ops(model, tmp_path: Path, providers) -> tuple[list[str], ortnorm.InferenceSession]:
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    options.log_severity_level = 3
    session = ortnorm.InferenceSession(model, options, providers)
    return our_ops(tmp_path / "loaded.onnx"), session


@pytest.mark.parametrize("optimized", [False, True])
def test_no_node_is_pulled_off_an_accelerator(optimized, tmp_path, monkeypatch):
    model = ortnorm.optimize(norm_model()).model if optimized else norm_model()
    with monkeypatch.context() as patch:
        patch.setattr(_providers, "_ON_THE_HOST", frozenset())  # The CPU stands in for an accelerator.
        ops, session = loaded_ops(model.SerializeToString(), tmp_path, None)
    assert ops == []
    check(session, fused=0)

    session.set_providers([CPU])
    assert our_ops(tmp_path / "loaded.onnx") == ["LayerNorm"]


@pytest.mark.skipif(TENSORRT in onnxruntime.get_available_providers(), reason="needs a provider that is absent")
def test_an_absent_accelerator_does_not_stop_fusion(tmp_path):
    with pytest.warns(UserWarning, match="not in available provider"):
        ops, _ = loaded_ops(norm_model(), tmp_path, [TENSORRT, CPU])
    assert ops == ["LayerNorm"]


def test_when_neither_model_loads_the_error_names_what_is_really_missing():
    model = parse(
        """g (float[1, 2, 2, 4] x) => (float[1, 2, 2, 4] y) {
            h = com.microsoft.GroupNorm <groups = 2, activation = 0> (x, scale, scale)
            y = com.microsoft.BiasSoftmax <is_inner_broadcast = 1> (h, scale)
        }""",
        scale=np.ones(4, np.float32),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    with pytest.raises(native.NotImplemented, match="BiasSoftmax") as caught:
        ortnorm.InferenceSession(model.SerializeToString())
    assert "GroupNorm" not in str(caught.value)
