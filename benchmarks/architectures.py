"""Convolutional architectures in PyTorch, with their published widths and random weights."""

from itertools import pairwise

import torch
from torch import nn


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def cyclegan() -> nn.Module:
    """The generator of CycleGAN, with six residual blocks."""
    norm, pad = nn.InstanceNorm2d, nn.ReflectionPad2d
    layers = [pad(3), nn.Conv2d(3, 64, 7), norm(64), nn.ReLU()]
    for width in 64, 128:
        layers += [nn.Conv2d(width, 2 * width, 3, 2, 1), norm(2 * width), nn.ReLU()]
    for _ in range(6):
        first = pad(1), nn.Conv2d(256, 256, 3), norm(256), nn.ReLU()
        layers.append(Residual(*first, pad(1), nn.Conv2d(256, 256, 3), norm(256)))
    for width in 256, 128:
        layers += [nn.ConvTranspose2d(width, width // 2, 3, 2, 1, 1), norm(width // 2), nn.ReLU()]
    return nn.Sequential(*layers, pad(3), nn.Conv2d(64, 3, 7), nn.Tanh())


class PlainUNet(nn.Module):
    """nnU-Net's UNet, in two or three dimensions."""

    def __init__(self, rank: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        conv, transposed, norm = (getattr(nn, f"{kind}{rank}d") for kind in ("Conv", "ConvTranspose", "InstanceNorm"))

        def stage(channels: int, width: int, stride: int = 1) -> nn.Module:
            first = conv(channels, width, 3, stride, 1), norm(width, affine=True), nn.LeakyReLU()
            return nn.Sequential(*first, conv(width, width, 3, 1, 1), norm(width, affine=True), nn.LeakyReLU())

        steps = list(pairwise(widths))
        self.down = nn.ModuleList([stage(1, widths[0]), *(stage(narrow, wide, 2) for narrow, wide in steps)])
        self.up = nn.ModuleList(transposed(wide, narrow, 2, 2) for narrow, wide in reversed(steps))
        self.merge = nn.ModuleList(stage(2 * narrow, narrow) for narrow, _ in reversed(steps))
        self.head = conv(widths[0], 3, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for stage in self.down:
            x = stage(x)
            skips.append(x)
        for up, merge, skip in zip(self.up, self.merge, reversed(skips[:-1]), strict=True):
            x = merge(torch.cat((up(x), skip), 1))
        return self.head(x)


def narrow_diffusion_unet() -> nn.Module:
    from diffusers import UNet2DModel

    return UNet2DModel(
        block_out_channels=(16, 32, 64, 128),
        down_block_types=("DownBlock2D",) * 4,
        up_block_types=("UpBlock2D",) * 4,
        layers_per_block=1,
        norm_num_groups=8,
    )


def resnet(layer_type: str, widths: list[int], depths: list[int]) -> nn.Module:
    from transformers import ResNetConfig, ResNetModel

    return ResNetModel(ResNetConfig(layer_type=layer_type, hidden_sizes=widths, depths=depths))


def mobilenet_v2() -> nn.Module:
    from transformers import MobileNetV2Config, MobileNetV2Model

    return MobileNetV2Model(MobileNetV2Config(tf_padding=False, initializer_range=0.2))


def efficientnet_b0() -> nn.Module:
    from transformers import EfficientNetConfig, EfficientNetModel

    config = EfficientNetConfig(width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280, initializer_range=0.1)
    return EfficientNetModel(config)


def convnext_v2() -> nn.Module:
    """The pico size."""
    from transformers import ConvNextV2Config, ConvNextV2Model

    return ConvNextV2Model(ConvNextV2Config(depths=[2, 2, 6, 2], hidden_sizes=[64 << stage for stage in range(4)]))


def video_blocks() -> nn.Module:
    """The last residual blocks of Wan's video decoder."""
    from diffusers.models.autoencoders import autoencoder_kl_wan

    return nn.Sequential(*(autoencoder_kl_wan.WanResidualBlock(96, 96) for _ in range(3)))


@torch.no_grad()
def roughen(module: nn.Module) -> nn.Module:
    """Moves the parameters that start constant, so that a mistake with a scale or a bias would show."""
    running = (tensor for name, tensor in module.named_buffers() if "running_" in name)
    for tensor in (*module.parameters(), *running):
        if tensor.min() == tensor.max():
            tensor += 0.6 * torch.rand_like(tensor) - 0.3
    return module


def bert() -> nn.Module:
    from transformers import BertConfig, BertModel

    return BertModel(BertConfig(vocab_size=2), add_pooling_layer=False)
