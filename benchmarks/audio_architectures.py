"""Architectures along a line, in PyTorch, with their published widths and random weights."""

import torch
from architectures import Residual
from torch import nn


class Separator(nn.Module):
    """Conv-TasNet for two speakers, with two of its three stacks. A GroupNorm of one group is its global layer norm."""

    def __init__(self) -> None:
        super().__init__()
        self.analysis = nn.Conv1d(1, 512, 16, stride=8, bias=False)
        self.synthesis = nn.ConvTranspose1d(512, 1, 16, stride=8, bias=False)
        layers = [nn.GroupNorm(1, 512, eps=1e-8), nn.Conv1d(512, 128, 1)]
        for index in range(16):
            gap = 2 ** (index % 8)
            depthwise = nn.Conv1d(512, 512, 3, padding=gap, dilation=gap, groups=512)
            stages = (self.stage(convolution) for convolution in (nn.Conv1d(128, 512, 1), depthwise))
            layers.append(Residual(*stages, nn.Conv1d(512, 128, 1)))
        self.masker = nn.Sequential(*layers, nn.PReLU(), nn.Conv1d(128, 1024, 1), nn.Sigmoid())

    @staticmethod
    def stage(convolution: nn.Module) -> nn.Module:
        return nn.Sequential(convolution, nn.PReLU(), nn.GroupNorm(1, 512, eps=1e-8))

    def forward(self, mixture: torch.Tensor) -> torch.Tensor:
        frames = self.analysis(mixture)
        return torch.cat([self.synthesis(mask * frames) for mask in self.masker(frames).chunk(2, 1)], 1)


def mish_stack() -> nn.Module:
    """The residual blocks of a 1-D diffusion UNet, from and to 80 mel bands."""

    def stage() -> nn.Module:
        return nn.Sequential(nn.Conv1d(256, 256, 5, padding=2), nn.GroupNorm(8, 256), nn.Mish())

    blocks = (Residual(stage(), stage()) for _ in range(8))
    return nn.Sequential(nn.Conv1d(80, 256, 1), *blocks, nn.Conv1d(256, 80, 1))


class Gain(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.weight


def gated_encoder() -> nn.Module:
    """The waveform encoder of Hybrid Demucs."""
    layers: list[nn.Module] = []
    for channels, width in (2, 48), (48, 96), (96, 192), (192, 384):
        layers += [nn.Conv1d(channels, width, 8, stride=4, padding=2), nn.GELU()]
        for gap in 1, 2:
            squeeze = nn.Conv1d(width, width // 8, 3, padding=gap, dilation=gap)
            gate = nn.Conv1d(width // 8, 2 * width, 1), nn.GroupNorm(1, 2 * width), nn.GLU(dim=1)
            layers.append(Residual(squeeze, nn.GroupNorm(1, width // 8), nn.GELU(), *gate, Gain(width)))
        layers += [nn.Conv1d(width, 2 * width, 1), nn.GLU(dim=1)]
    return nn.Sequential(*layers)
