"""Libraries that make their own sessions."""

from pathlib import Path

import numpy as np
import pytest

import ortnorm

pytestmark = pytest.mark.filterwarnings("error:ortnorm")


def norms(session) -> int:
    return sum(fused.is_norm for fused in session.report.fused)


def test_magika():
    """It names a file's type with a network that has spelled-out LayerNorms, and takes no session options."""
    magika = pytest.importorskip("magika")
    content = Path(__file__).read_bytes()
    want = magika.Magika().identify_bytes(content)
    with ortnorm.patch():
        patched = magika.Magika()
    got = patched.identify_bytes(content)
    assert norms(patched._onnx_session) > 0
    assert got.output.label == want.output.label == "python"
    assert got.score == pytest.approx(want.score, abs=1e-4)


@pytest.mark.slow
def test_optimum_encoder():
    """Needs `pip install optimum-onnx`, which holds transformers back, so it belongs in an environment of its own."""
    optimum, transformers = pytest.importorskip("optimum.onnxruntime"), pytest.importorskip("transformers")
    import onnxruntime

    name = "Xenova/all-MiniLM-L6-v2"
    feeds = transformers.AutoTokenizer.from_pretrained(name)(["One line.", "And more."], return_tensors="np")

    def load(**arguments):
        model = optimum.ORTModelForFeatureExtraction
        return model.from_pretrained(name, subfolder="onnx", file_name="model.onnx", **arguments)

    want = load()(**feeds).last_hidden_state
    with ortnorm.patch():
        patched = load()
    for model in (patched, load(session_options=ortnorm.register(onnxruntime.SessionOptions(), optimize=True))):
        assert norms(model.session) == 13
        np.testing.assert_allclose(model(**feeds).last_hidden_state, want, atol=1e-4)


@pytest.mark.slow
def test_optimum_generation(tmp_path):
    """A decoder with a cache of keys and values, run through IO binding."""
    optimum, transformers = pytest.importorskip("optimum.onnxruntime"), pytest.importorskip("transformers")
    import torch

    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=500, **sizes)).save_pretrained(tmp_path / "torch")
    stock = optimum.ORTModelForCausalLM.from_pretrained(tmp_path / "torch", export=True)
    stock.save_pretrained(tmp_path / "onnx")
    with ortnorm.patch():
        patched = optimum.ORTModelForCausalLM.from_pretrained(tmp_path / "onnx", use_io_binding=True)
    assert norms(patched.session) == 5
    prompt = torch.tensor([[1, 17, 42]])
    want, got = (model.generate(prompt, max_new_tokens=8, do_sample=False) for model in (stock, patched))
    assert got.tolist() == want.tolist()
