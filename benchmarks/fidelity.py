"""What a user sees of fast precision and of stock int8, against stock float32, on trained models and real inputs.

python benchmarks/fidelity.py FOLDER

The photographs are scikit-image's samples. The speech is synthesized by Piper's LJSpeech voice.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import models
import numpy as np
import onnxruntime
import precisions
import skimage
import torch
import transformers
from diffusers import AutoencoderKL
from huggingface_hub import hf_hub_download
from scipy.signal import resample_poly

from ortnorm import _timing

HEADER = "model | against float32 | fast | stock int8"
PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
SENTENCES = (
    "The morning train was late again.",
    "How do I reset a forgotten password?",
    "Add two cups of flour, and stir until the dough is smooth.",
    "Revenue rose by 4% in the third quarter, though margins fell.",
    "A red fox ran across the frozen field and into the woods.",
    "ok",
)
# The first and the fifth of those, and one more.
PHONEMES = (
    "ðə mˈɔːɹnɪŋ tɹˈeɪn wʌz lˈeɪt ɐɡˈɛn.",  # noqa: RUF001
    "ɐ ɹˈɛd fˈɑːks ɹˈæn əkɹˌɑːs ðə fɹˈoʊzən fˈiːld ænd ˌɪntʊ ðə wˈʊdz.",  # noqa: RUF001
    "plˈiːz kˈɔːl mˌiː bˈæk bɪfˌoːɹ sˈɛvən təmˈɑːɹoʊ.",  # noqa: RUF001
)
VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")

Results = list[np.ndarray]
# A row's title, the feeds, and what compares the results on them with float32's.
Study = tuple[str, list[models.Inputs], Callable[[Results, Results], str]]


def crops(count: int, size: int) -> Iterator[np.ndarray]:
    """Of random places and scales, as [1, 3, size, size] from 0 to 1."""
    rng = np.random.default_rng(0)
    for index in range(count):
        photograph = getattr(skimage.data, PHOTOGRAPHS[index % len(PHOTOGRAPHS)])()
        side = rng.integers(size // 2, min(photograph.shape[:2]))
        top, left = (rng.integers(length - side) for length in photograph.shape[:2])
        crop = skimage.transform.resize(photograph[top : top + side, left : left + side], (size, size))
        yield np.ascontiguousarray(crop.transpose(2, 0, 1)[None], np.float32)


def embeddings() -> Study:
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def compare(got: Results, want: Results) -> str:
        pairs = (np.float64([a[0], b[0]]).mean(1) for a, b in zip(got, want, strict=True))
        return f"{min(a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs):.7f}"

    feeds = [dict(tokenizer(sentence, return_tensors="np", return_token_type_ids=True)) for sentence in SENTENCES]
    return f"least cosine of {len(feeds)} sentences' embeddings", feeds, compare


def classes() -> Study:
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    feeds = [{"x": (crop - mean) / deviation} for crop in crops(200, 224)]
    title = f"same top-1 class, of {len(feeds)} crops"
    return title, feeds, lambda got, want: str(np.sum(np.argmax(got, -1) == np.argmax(want, -1)))


def speech() -> Iterator[np.ndarray]:
    """At 16 kHz."""
    voice = onnxruntime.InferenceSession(hf_hub_download(*VOICE))
    settings = json.loads(Path(hf_hub_download(VOICE[0], f"{VOICE[1]}.json")).read_bytes())
    for phonemes in PHONEMES:
        ids = [settings["phoneme_id_map"][symbol][0] for symbol in f"^{'_'.join(['', *phonemes, ''])}$"]
        feeds = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}
        yield resample_poly(voice.run(None, feeds)[0].ravel(), 16000, settings["audio"]["sample_rate"])


def transcripts() -> Study:
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def transcript(encoded: np.ndarray) -> str:
        given = transformers.modeling_outputs.BaseModelOutput(torch.from_numpy(encoded))
        return processor.batch_decode(whisper.generate(encoder_outputs=given, language="en"))[0]

    def compare(got: Results, want: Results) -> str:
        return str(sum(transcript(a) == transcript(b) for a, b in zip(got, want, strict=True)))

    feeds = [{"x": processor(sound, sampling_rate=16000, return_tensors="np").input_features} for sound in speech()]
    return f"same transcript, of {len(feeds)} sentences", feeds, compare


@torch.no_grad()
def images() -> Study:
    vae = AutoencoderKL.from_pretrained(models.VAE)

    def compare(got: Results, want: Results) -> str:
        worst = max(np.mean((a - b) ** 2) for a, b in zip(got, want, strict=True))
        return f"{10 * np.log10(2**2 / worst):.0f}"  # Pixels go from -1 to 1.

    feeds = [{"latent": vae.encode(torch.from_numpy(2 * crop - 1)).latent_dist.mean.numpy()} for crop in crops(4, 128)]
    return f"least PSNR of {len(feeds)} images, dB", feeds, compare


STUDIES = {"minilm": embeddings, "resnet_50": classes, "whisper_encoder": transcripts, "vae_decoder": images}


def measure(folder: Path) -> Iterator[str]:
    cpus = _timing.cores(2)
    for name, study in STUDIES.items():
        path, (title, feeds, compare) = models.fetch(name, folder), study()
        int8 = precisions.quantized(path, feeds[:16])
        runs = precisions.stock(path, cpus), precisions.fast(path, cpus), precisions.stock(int8, cpus)
        want, *others = ([run(each)[0] for each in feeds] for run in runs)
        yield f"| {models.title(name)} | {title} | {' | '.join(compare(got, want) for got in others)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the models are, or are to be put")
    folder = parser.parse_args().folder
    onnxruntime.set_default_logger_severity(3)
    print(f"| {HEADER} |\n|---|" + "--:|" * HEADER.count("|"))
    for row in measure(folder):
        print(row, flush=True)


if __name__ == "__main__":
    main()
