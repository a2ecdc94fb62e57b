"""Exports the UNet of google/ddpm-cifar10-32, optimizes it, and samples an image through the plugin.

pip install diffusers onnxscript torch
python examples/sample_ddpm.py ddpm
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from diffusers import DDIMScheduler, UNet2DModel
from PIL import Image

import ortnorm

REPOSITORY = "google/ddpm-cifar10-32"
TOLERANCE = 1e-4


def export(path: Path) -> None:
    torch.onnx.export(
        UNet2DModel.from_pretrained(REPOSITORY, low_cpu_mem_usage=False).eval(),
        (torch.zeros(2, 3, 32, 32), torch.tensor([10, 20])),
        path,
        input_names=["sample", "timestep"],
        output_names=["noise"],
        dynamic_shapes=({0: "batch", 2: "height", 3: "width"}, {0: "batch"}),
        verbose=False,
    )


def predict_noise(session: onnxruntime.InferenceSession, sample: torch.Tensor, timestep: int) -> np.ndarray:
    return session.run(None, {"sample": sample.numpy(), "timestep": np.full(len(sample), timestep, np.int64)})[0]


def denoise(session: onnxruntime.InferenceSession, sample: torch.Tensor, steps: int) -> Image.Image:
    """The images side by side."""
    scheduler = DDIMScheduler.from_pretrained(REPOSITORY)
    scheduler.set_timesteps(steps)
    for timestep in scheduler.timesteps:
        noise = torch.from_numpy(predict_noise(session, sample, int(timestep)))
        sample = scheduler.step(noise, timestep, sample).prev_sample
    pixels = ((sample.clamp(-1, 1) + 1) * 127.5).round().byte().permute(0, 2, 3, 1).numpy()
    return Image.fromarray(np.hstack(pixels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="receives unet.onnx, unet.opt.onnx and sample.png")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--images", type=int, default=4)
    arguments = parser.parse_args()
    original, optimized, picture = (arguments.folder / name for name in ("unet.onnx", "unet.opt.onnx", "sample.png"))

    if not original.exists():
        arguments.folder.mkdir(parents=True, exist_ok=True)
        export(original)

    report = ortnorm.optimize(original, optimized).report
    options = ortnorm.register(onnxruntime.SessionOptions())
    session = onnxruntime.InferenceSession(optimized, options)
    print(f"{sum('GroupNorm' in fused.op for fused in report.fused)} GroupNorms fused")

    start = torch.randn(arguments.images, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    want = predict_noise(onnxruntime.InferenceSession(original), start, 999)
    error = np.abs(predict_noise(session, start, 999) - want).max()
    print(f"One step differs from stock onnxruntime by {error:.1e}")
    if not error <= TOLERANCE:
        sys.exit(f"That is more than {TOLERANCE:g}.")

    began = time.perf_counter()
    denoise(session, start, arguments.steps).save(picture)
    print(f"Wrote {picture} after {arguments.steps} steps in {time.perf_counter() - began:.1f} s")
    print(f"To time it against stock: ortnorm bench {original} --shape sample={arguments.images},3,32,32")


if __name__ == "__main__":
    main()
