"""The whole models that the benchmarks time, and the inputs for each.

    python benchmarks/models.py FOLDER [NAME ...]

fetches or exports each model as FOLDER/NAME.onnx and writes its inputs to FOLDER/NAME.npz, which
`ortnorm bench --inputs` reads. A model that is already in the folder is kept.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx

Inputs = dict[str, np.ndarray]
VAE = "stabilityai/sd-vae-ft-mse"


@dataclass(frozen=True)
class Model:
    title: str
    write: Callable[[Path], None] | None  # None for a float16 conversion
    make_inputs: Callable[[np.random.Generator], Inputs]
    converted_from: str | None = None


def fetch(name: str, folder: Path) -> Path:
    """The path of the named model in `folder`, where it is first put if need be."""
    path = Path(folder) / f"{name}.onnx"
    if path.exists():
        return path
    model = MODELS[name]
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:  # An interrupted export leaves no half model.
        draft = Path(scratch) / path.name
        if model.converted_from:
            _convert_to_float16(fetch(model.converted_from, folder), draft)
        else:
            model.write(draft)
        draft.replace(path)
    return path


def inputs(name: str, folder: Path) -> Inputs:
    """The inputs that the named model is timed on; the same on every call. A model of your own brings NAME.npz."""
    if name not in MODELS:
        return dict(np.load(folder / f"{name}.npz"))
    return MODELS[name].make_inputs(np.random.default_rng(0))


def title(name: str) -> str:
    return MODELS[name].title if name in MODELS else name


def _download(repository: str, file: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), path)


def _export(path: Path, module, call: Callable, example: dict, axes: dict[str, dict[int, str]], output: str) -> None:
    """Exports `call(module, *example.values())`, with the named axes of its inputs left dynamic."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.module = module

        def forward(self, arguments):
            return call(self.module, *arguments)

    torch.onnx.export(
        Wrapper().eval(),
        (list(example.values()),),
        path,
        input_names=list(example),
        output_names=[output],
        dynamic_shapes=([axes[name] for name in example],),
        opset_version=18,
        external_data=False,
        verbose=False,
    )


def _export_ddpm(path: Path) -> None:
    import torch
    from diffusers import UNet2DModel

    _export(
        path,
        UNet2DModel.from_pretrained("google/ddpm-cifar10-32"),
        lambda unet, sample, timestep: unet(sample, timestep).sample,
        {"sample": torch.zeros(2, 3, 32, 32), "timestep": torch.tensor([10, 20])},
        {"sample": {0: "batch", 2: "height", 3: "width"}, "timestep": {0: "batch"}},
        "noise",
    )


def _export_vae_decoder(path: Path) -> None:
    import torch
    from diffusers import AutoencoderKL

    _export(
        path,
        AutoencoderKL.from_pretrained(VAE),
        lambda vae, latent: vae.decode(latent).sample,
        {"latent": torch.zeros(2, 4, 8, 8)},
        {"latent": {0: "batch", 2: "height", 3: "width"}},
        "image",
    )


def _architecture(
    title: str,
    build: Callable,
    shape: tuple[int, ...],
    call: Callable = lambda m, x: m(x),
    source: str = "architectures",
) -> Model:
    """A model with random weights and one input. `build` receives the module `source`."""

    def write(path: Path) -> None:
        import architectures
        import torch

        torch.manual_seed(0)
        module = architectures.roughen(build(import_module(source)))
        _export(path, module, call, {"x": torch.zeros(2, *shape[1:])}, {"x": {0: "batch"}}, "y")

    return Model(title, write, lambda rng: {"x": _normal(rng, *shape)})


_audio = partial(_architecture, source="audio_architectures")


def _pooled(module, image):
    return module(image).pooler_output


def _export_wav2vec2(path: Path) -> None:
    import torch
    from transformers import Wav2Vec2ForCTC

    _export(
        path,
        Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h"),
        lambda model, audio: model(audio).logits,
        {"input_values": torch.zeros(2, 16000)},
        {"input_values": {0: "batch", 1: "samples"}},
        "logits",
    )


def _export_smollm2(path: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    _export(
        path,
        AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32),
        lambda model, ids, mask: model(input_ids=ids, attention_mask=mask, use_cache=False).logits,
        {"input_ids": torch.ones(2, 8, dtype=torch.int64), "attention_mask": torch.ones(2, 8, dtype=torch.int64)},
        dict.fromkeys(("input_ids", "attention_mask"), {0: "batch", 1: "tokens"}),  # noqa: RUF024
        "logits",
    )


def _export_trained(repository: str, part: str | None, shape: tuple[int, ...], path: Path) -> None:
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(repository)
    module = getattr(model, part) if part else model
    _export(
        path, module, lambda m, x: m(x).last_hidden_state, {"x": torch.zeros(2, *shape[1:])}, {"x": {0: "batch"}}, "y"
    )


def _trained(title: str, repository: str, shape: tuple[int, ...], part: str | None = None) -> Model:
    return Model(title, partial(_export_trained, repository, part, shape), lambda rng: {"x": _normal(rng, *shape)})


def _export_resnet(path: Path) -> None:
    import torch
    from transformers import ResNetForImageClassification

    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    _export(path, model, lambda m, x: m(x).logits, {"x": torch.zeros(2, 3, 224, 224)}, {"x": {0: "batch"}}, "y")


def _copy_densenet(path: Path) -> None:
    shutil.copyfile(Path(onnx.__file__).parent / "backend/test/data/light/light_densenet121.onnx", path)


def _convert_to_float16(source: Path, path: Path) -> None:
    """onnxruntime's converter. Inputs and outputs keep their types, so the original's inputs serve."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True))
    converted.topological_sort()  # The converter appends its Casts at the end.
    onnx.save(converted.model, path)


def _normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


def _tokens(rng: np.random.Generator, *shape: int) -> Inputs:
    return {"input_ids": rng.integers(1000, 20000, shape), "attention_mask": np.ones(shape, np.int64)}


def _kokoro_inputs(rng: np.random.Generator) -> Inputs:
    phonemes = np.pad(rng.integers(43, 69, 22), 1)  # Token 0 opens and closes an utterance.
    return {"input_ids": phonemes[None], "style": 0.1 * _normal(rng, 1, 256), "speed": np.ones(1, np.float32)}


MODELS = {
    "ddpm": Model(
        "DDPM CIFAR-10 UNet",
        _export_ddpm,
        lambda rng: {"sample": _normal(rng, 4, 3, 32, 32), "timestep": np.full(4, 500, np.int64)},
    ),
    "vae_decoder": Model(
        "Stable Diffusion VAE decoder", _export_vae_decoder, lambda rng: {"latent": _normal(rng, 1, 4, 24, 24)}
    ),
    "vae_decoder_512": Model(
        "the same, to 512x512", _export_vae_decoder, lambda rng: {"latent": _normal(rng, 1, 4, 64, 64)}
    ),
    "nnunet_3d": _architecture("nnU-Net, 3-D", lambda a: a.PlainUNet(3, (32, 64, 128, 256)), (1, 1, 32, 32, 32)),
    "cyclegan_128": _architecture("CycleGAN generator", lambda a: a.cyclegan(), (1, 3, 128, 128)),
    "narrow_2d": _architecture("narrow UNet, 2-D", lambda a: a.PlainUNet(2, (16, 32, 64, 128)), (1, 1, 256, 256)),
    "narrow_3d": _architecture("narrow UNet, 3-D", lambda a: a.PlainUNet(3, (16, 32, 64, 128)), (1, 1, 48, 48, 48)),
    "narrow_diffusion": _architecture(
        "narrow diffusion UNet", lambda a: a.narrow_diffusion_unet(), (1, 3, 128, 128), lambda m, x: m(x, 500).sample
    ),
    "resnet_18": _architecture(
        "ResNet-18", lambda a: a.resnet("basic", [64, 128, 256, 512], [2, 2, 2, 2]), (2, 3, 224, 224), _pooled
    ),
    "resnet_50": Model("ResNet-50", _export_resnet, lambda rng: {"x": _normal(rng, 1, 3, 224, 224)}),
    "mobilenet_v2": _architecture("MobileNetV2", lambda a: a.mobilenet_v2(), (1, 3, 224, 224), _pooled),
    "efficientnet_b0": _architecture("EfficientNet-B0", lambda a: a.efficientnet_b0(), (1, 3, 224, 224), _pooled),
    "convnext_v2": _architecture("ConvNeXt V2 pico", lambda a: a.convnext_v2(), (2, 3, 224, 224), _pooled),
    "video_blocks": _architecture("Wan video decoder blocks", lambda a: a.video_blocks(), (1, 96, 4, 40, 40)),
    "separator": _audio("Conv-TasNet", lambda a: a.Separator(), (1, 1, 16000)),
    "mish_stack": _audio("1-D diffusion blocks", lambda a: a.mish_stack(), (1, 80, 512)),
    "gated_encoder": _audio("Demucs encoder", lambda a: a.gated_encoder(), (1, 2, 88064)),
    "bert_base": _architecture(
        "BERT-base", lambda a: a.bert(), (8, 128, 768), lambda m, x: m(inputs_embeds=x).last_hidden_state
    ),
    "densenet121": Model("DenseNet-121", _copy_densenet, lambda rng: {"data_0": _normal(rng, 1, 3, 224, 224)}),
    "kokoro": Model(
        "Kokoro-82M", partial(_download, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), _kokoro_inputs
    ),
    "wav2vec2": Model("wav2vec2-base", _export_wav2vec2, lambda rng: {"input_values": _normal(rng, 1, 80000)}),
    "minilm": Model(
        "MiniLM-L6",
        partial(_download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        lambda rng: {**_tokens(rng, 8, 128), "token_type_ids": np.zeros((8, 128), np.int64)},
    ),
    "dinov2": _trained("DINOv2-small", "facebook/dinov2-small", (1, 3, 224, 224)),
    "whisper_encoder": _trained("Whisper-tiny encoder", "openai/whisper-tiny", (1, 80, 3000), "encoder"),
    "smollm2": Model("SmolLM2-135M", _export_smollm2, lambda rng: _tokens(rng, 1, 128)),
}
MODELS |= {
    f"{name}_fp16": Model(f"{MODELS[name].title}, float16", None, MODELS[name].make_inputs, converted_from=name)
    for name in ("wav2vec2", "minilm", "smollm2", "bert_base", "nnunet_3d", "cyclegan_128")
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(MODELS)} (default: all)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in MODELS]:
        parser.error(f"no model is named {unknown[0]!r}; choose from {', '.join(MODELS)}")
    for name in arguments.names or MODELS:
        path = fetch(name, arguments.folder)
        np.savez(path.with_suffix(".npz"), **inputs(name, arguments.folder))
        print(f"{path}: {path.stat().st_size / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
