"""The public architectures of the sweep, each built by its own library at about its smallest."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn


@dataclass(frozen=True)
class Input:
    """`shape` is without the batch axis. `other` is a second shape that the architecture takes, if it has one."""

    shape: tuple[int, ...]
    other: tuple[int, ...] | None = None
    below: int | None = None
    """Makes it integers, from 1 up to this."""


@dataclass(frozen=True)
class Architecture:
    build: Callable[[], nn.Module]
    inputs: dict[str, Input]
    call: Callable[..., Any] = lambda module, **inputs: module(*inputs.values())


def _make(path: str, *arguments: Any, **options: Any) -> Any:
    """Imports a library only when one of its models is wanted."""
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)(*arguments, **options)


def _image(size: int = 64, step: int = 32, channels: int = 3, rank: int = 2) -> Input:
    """With no `step`, the size is fixed."""
    first = (channels, *(size,) * rank)
    return Input(first, (*first[:-1], size + step) if step else None)


def _timm() -> dict[str, Architecture]:
    any_size = """
        resnet10t resnet18 resnet26d resnetblur18 seresnet18 ecaresnet26t skresnet18 resnext26ts resnest14d
        res2net50_48w_2s resnetv2_18 resnetv2_50d_gn resnetv2_50d_evos resnetv2_50d_frn nf_resnet26 nf_regnet_b0
        test_nfnet densenet121 dla34 dpn48b regnetx_002 regnety_002 regnetz_005 cs3darknet_focus_s darknet17
        ese_vovnet19b_slim hrnet_w18_small selecsls42 gernet_s repvgg_a0 mobileone_s0 mobilenetv1_100 mobilenetv2_035
        mobilenetv3_small_050 tf_mobilenetv3_small_075 mobilenetv4_conv_small_050 mnasnet_small fbnetc_100
        spnasnet_100 lcnet_035 tinynet_e efficientnet_b0 efficientnet_b0_gn tf_efficientnet_lite0 tf_efficientnetv2_b0
        mixnet_s ghostnet_050 ghostnetv2_100 repghostnet_050 rexnet_100 hardcorenas_a hgnetv2_b0 convnext_atto
        convnextv2_atto convnext_zepto_rms inception_next_atto fasternet_t0 starnet_s050 poolformer_s12
        poolformerv2_s12 repvit_m0_9 edgenext_xx_small efficientvit_b0 fastvit_t8 pvt_v2_b0 mambaout_femto
        swiftformer_xs
    """
    fixed_size = """
        test_vit deit_tiny_distilled_patch16_224 eva02_tiny_patch14_224 pit_ti_224 xcit_nano_12_p16_224 convit_tiny
        coat_lite_tiny levit_128s mobilevit_xxs mobilevitv2_050 efficientformerv2_s0 maxvit_pico_rw_256 gmlp_ti16_224
        visformer_tiny
    """
    build = partial(partial, _make, "timm.create_model", num_classes=10)
    found = {name: Architecture(build(name), {"image": _image()}) for name in any_size.split()}
    for name in fixed_size.split():
        size = 112 if "patch14" in name else 128
        sized = {} if name.startswith(("mobilevit", "xcit")) else {"img_size": size}
        found[name] = Architecture(build(name, **sized), {"image": _image(size, 0)})
    return found


def _torchvision() -> dict[str, Architecture]:
    def model(name: str, image: Input, **options: Any) -> Architecture:
        return Architecture(partial(_make, "torchvision.models.get_model", name, **options), {"image": image})

    plain = {"aux_logits": False, "init_weights": False}
    return {
        "squeezenet": model("squeezenet1_1", _image()),
        "shufflenet_v2": model("shufflenet_v2_x0_5", _image()),
        "googlenet": model("googlenet", _image(), **plain),
        "inception_v3": model("inception_v3", _image(96), **plain),
        "mnasnet": model("mnasnet0_5", _image()),
        "lraspp": model("lraspp_mobilenet_v3_large", _image(), weights_backbone=None),
        "deeplabv3": model("deeplabv3_mobilenet_v3_large", _image(), weights_backbone=None),
        "mc3": model("mc3_18", Input((3, 4, 32, 32), (3, 6, 32, 48))),
    }


def _monai() -> dict[str, Architecture]:
    def net(name: str, image: Input, *arguments: Any, **options: Any) -> Architecture:
        return Architecture(partial(_make, f"monai.networks.nets.{name}", *arguments, **options), {"image": image})

    line, plane, volume = _image(256, 64, 1, 1), _image(64, 32, 1), _image(32, 16, 1, 3)
    levels = {"channels": (16, 32, 64), "strides": (2, 2)}
    dynamic = {"kernel_size": [3] * 3, "strides": [1, 2, 2], "upsample_kernel_size": [2, 2], "filters": [16, 32, 64]}
    return {
        "unet_1d": net("UNet", line, 1, 1, 2, **levels, num_res_units=1),
        "unet_3d": net("UNet", volume, 3, 1, 2, **levels, num_res_units=2),
        "basic_unet": net("BasicUNet", Input((1, 66, 66), (1, 64, 83)), 2, features=(16, 16, 32, 32, 64, 16)),
        "unet_plus_plus": net("BasicUNetPlusPlus", plane, 2, features=(16, 16, 32, 32, 64, 16)),
        "attention_unet": net("AttentionUnet", plane, 2, 1, 2, **levels),
        "dynunet": net("DynUNet", volume, 3, 1, 2, **dynamic, res_block=True),
        "segresnet": net("SegResNet", volume, init_filters=8),
        "segresnet_ds": net("SegResNetDS", plane, 2, init_filters=16),
        "vnet": net("VNet", plane, 2),
        "highresnet": net("HighResNet", plane, 2),
        "autoencoder": net("AutoEncoder", plane, 2, 1, 1, (16, 32), (2, 2)),
        "regunet": net("RegUNet", plane, 2, 1, 16, 2),
        "flexible_unet": net("FlexibleUNet", plane, 1, 2, "efficientnet-b0"),
        "mednext": net("MedNeXt", plane, 2, 16),
        "unetr": net("UNETR", _image(64, 0, 1), 1, 2, 64, hidden_size=48, mlp_dim=96, num_heads=4, spatial_dims=2),
        "swin_unetr": net("SwinUNETR", _image(64, 0, 1), 1, 2, feature_size=12, spatial_dims=2),
        "patch_discriminator": net("PatchDiscriminator", plane, 2, 16, 1),
        "densenet_3d": net("DenseNet", volume, 3, 1, 2, 16, 16, (2, 2)),
    }


def _spandrel() -> dict[str, Architecture]:
    def net(name: str, image: Input = _image(32, 16), module: str = "", **options: Any) -> Architecture:  # noqa: B008
        path = f"spandrel.architectures.{module or name}.{name}"
        return Architecture(partial(_make, path, **options), {"image": image})

    windows = {"img_size": 32, "embed_dim": 24, "depths": [2], "num_heads": [2], "window_size": 8, "upscale": 2}
    return {
        "esrgan": net("ESRGAN", num_filters=32, num_blocks=1, scale=2),
        "compact": net("Compact", num_feat=24, num_conv=4, upscale=2),
        "span": net("SPAN", num_in_ch=3, num_out_ch=3, feature_channels=24, upscale=2, img_range=1.0),
        "safmn": net("SAFMN", dim=24, n_blocks=2, upscaling_factor=2),
        "plksr": net("PLKSR", dim=32, n_blocks=2, upscaling_factor=2),
        "real_plksr": net("RealPLKSR", module="PLKSR", dim=32, n_blocks=2, upscaling_factor=2),
        "rcan": net("RCAN", n_resgroups=1, n_resblocks=2, n_feats=32, scale=2),
        "nafnet": net("NAFNet", width=16, enc_blk_nums=[1, 1], dec_blk_nums=[1, 1]),
        "dncnn": net("DnCNN", in_nc=3, out_nc=3, nc=32, nb=5),
        "drunet": net("DRUNet", in_nc=3, out_nc=3, nc=[16, 32, 48, 64], nb=1),
        "fbcnn": net("FBCNN", nb=1),
        "real_cugan": net("UpCunet2x", module="RealCUGAN"),
        "scunet": net("SCUNet", _image(64, 0), config=[1] * 7),
        "swinir": net("SwinIR", _image(32, 0), **windows, upsampler="pixelshuffle"),
        "swin2sr": net("Swin2SR", _image(32, 0), **windows, upsampler="pixelshuffledirect", img_range=1.0),
        "omnisr": net("OmniSR", _image(32, 0), num_feat=32, res_num=1, up_scale=2),
    }


def _transformers() -> dict[str, Architecture]:
    def model(kind: str, inputs: dict[str, Input], part: str = "", **options: Any) -> Architecture:
        def build() -> nn.Module:
            import transformers

            made = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **options))
            if hasattr(made.config, "use_cache"):
                made.config.use_cache = False
            return getattr(made, part) if part else made

        return Architecture(build, inputs, lambda module, **given: module(**given))

    small = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
    words = {"vocab_size": 200, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    ids = {"input_ids": Input((16,), (23,), 200)}
    text = {**ids, "attention_mask": Input((16,), (23,), 2)}
    found = {
        kind: model(kind, text, **small, **words)
        for kind in "bert roberta albert electra mpnet deberta-v2 convbert roformer modernbert gpt_neox phi".split()  # noqa: SIM905
    }
    for kind in ("llama", "qwen3", "gemma2", "olmo", "cohere", "stablelm"):
        found[kind] = model(kind, text, **small, **words, num_key_value_heads=2, head_dim=16)
    found["gpt2"] = model("gpt2", text, n_embd=64, n_layer=2, n_head=4, **words)
    found["distilbert"] = model("distilbert", text, dim=64, n_layers=2, n_heads=4, hidden_dim=128, **words)
    found["t5"] = model("t5", text, "encoder", d_model=64, d_kv=16, d_ff=128, num_layers=2, num_heads=4, **words)

    fixed, free = {"pixel_values": _image(64, 0)}, {"pixel_values": _image()}
    for kind in ("vit", "beit", "dinov2", "clip_vision_model", "siglip_vision_model"):
        found[kind] = model(kind, fixed, **small, image_size=64, patch_size=16)
    for kind in ("swin", "swinv2"):
        found[kind] = model(kind, fixed, image_size=64, embed_dim=24, depths=[2, 2], num_heads=[2, 4], window_size=4)
    found["segformer"] = model("segformer", free, depths=[1] * 4)
    found["cvt"] = model(
        "cvt", free, depth=[1, 2, 3], drop_path_rate=[0.0] * 3, cls_token=[False] * 3, embed_dim=[32, 48, 96]
    )
    found["focalnet"] = model("focalnet", free, embed_dim=24, depths=[1] * 4)
    found["bit"] = model("bit", free, hidden_sizes=[128, 256], depths=[1, 1], global_padding="same")
    found["efficientnet"] = model("efficientnet", free, width_coefficient=0.5, depth_coefficient=0.3, hidden_dim=640)

    wave = {"input_values": Input((4000,), (5120,))}
    features = {"conv_dim": (32,) * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
    for kind in ("wav2vec2", "wavlm", "data2vec-audio", "wav2vec2-conformer"):
        found[kind] = model(kind, wave, **small, **features)
    found["hubert"] = model("hubert", wave, **small, **features, feat_extract_norm="layer", do_stable_layer_norm=True)
    heads = {"encoder_attention_heads": 4, "decoder_attention_heads": 4, "encoder_layers": 2, "decoder_layers": 1}
    mel = {"input_features": Input((80, 100))}
    found["whisper"] = model("whisper", mel, "encoder", d_model=64, max_source_positions=50, **heads)
    sound = {"input_values": Input((1, 3200), (1, 4000))}
    for kind, options in (
        ("encodec", {"num_filters": 8, "hidden_size": 32, "codebook_dim": 32}),
        ("dac", {"encoder_hidden_size": 8, "decoder_hidden_size": 64}),
    ):
        found[kind] = Architecture(model(kind, sound, "encoder", **options).build, sound)
    config = partial(_make, "transformers.SpeechT5HifiGanConfig", upsample_initial_channel=128)
    found["hifigan"] = Architecture(
        lambda: _make("transformers.SpeechT5HifiGan", config()), {"spectrogram": Input((12, 80), (17, 80))}
    )
    return found


def _diffusers() -> dict[str, Architecture]:
    def model(name: str, inputs: dict[str, Input], call: Callable[..., Any], **options: Any) -> Architecture:
        return Architecture(partial(_make, f"diffusers.{name}", **options), inputs, call)

    def denoise(module: nn.Module, **inputs: torch.Tensor) -> Any:
        return module(*inputs.values())

    def decode(module: Any, latent: torch.Tensor) -> Any:
        return module.decode(latent)

    def encode(module: Any, image: torch.Tensor) -> Any:
        return module.encoder(image)

    step, latent, context = Input((), below=20), _image(16, 8, 4), Input((7, 32), (9, 32))
    widths = {"block_out_channels": (32, 64), "layers_per_block": 1}
    unet = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D"), "up_block_types": ("AttnUpBlock2D", "UpBlock2D")}
    crossed = {
        "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
        "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
        "cross_attention_dim": 32,
    }
    vae = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2, **widths}
    line = {"down_block_types": ("DownResnetBlock1D",) * 2, "up_block_types": ("UpResnetBlock1D",), **widths}
    line |= {"mid_block_type": "MidResTemporalBlock1D", "out_block_type": "OutConv1DBlock", "act_fn": "mish"}
    line |= {"in_channels": 14, "out_channels": 14, "time_embedding_type": "positional", "use_timestep_embedding": True}
    noisy = {"sample": _image(16, 8), "step": step}
    return {
        "ddpm": model("UNet2DModel", noisy, denoise, **widths, **unet),
        "adm": model("UNet2DModel", noisy, denoise, **widths, **unet, resnet_time_scale_shift="scale_shift"),
        "stable_diffusion": model(
            "UNet2DConditionModel", {"sample": latent, "step": step, "context": context}, denoise, **widths, **crossed
        ),
        "unet_1d": model("UNet1DModel", {"sample": Input((14, 32), (14, 48)), "step": step}, denoise, **line),
        "vae_decoder": model("AutoencoderKL", {"latent": latent}, decode, **vae),
        "vae_encoder": model("AutoencoderKL", {"image": _image(32, 16)}, encode, **vae),
        "taesd": model("AutoencoderTiny", {"latent": _image(8, 4, 4)}, decode),
        "wan_encoder": model(
            "AutoencoderKLWan", {"image": Input((3, 1, 32, 32))}, lambda m, image: m._encode(image), base_dim=16
        ),
        "oobleck": model(
            "AutoencoderOobleck", {"latent": Input((64, 4), (64, 7))}, decode, decoder_channels=8, encoder_hidden_size=8
        ),
        "dit": model(
            "DiTTransformer2DModel",
            {"sample": _image(8, 0, 4), "step": step, "label": step},
            denoise,
            **{"num_attention_heads": 4, "attention_head_dim": 16, "num_layers": 2, "sample_size": 8},
        ),
    }


ARCHITECTURES = {
    f"{library.__name__[1:]}.{name}": architecture
    for library in (_timm, _torchvision, _monai, _spandrel, _transformers, _diffusers)
    for name, architecture in library().items()
}
