"""Frozen pretrained image encoders from timm or transformers."""

import inspect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.networks.model_files import ModelFiles, loading


class _Colours(NamedTuple):
    """A network expects `(x[:, order] - mean) / std` for `x` in [0, 1]. The defaults are ImageNet's."""

    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)
    order: Sequence[int] = (0, 1, 2)


class Backbone(nn.Module):
    """Images in [0, 1] to pooled features, at `size` pixels a side.

    Args:
        name: A model on huggingface.co, such as "facebook/dinov2-small" or "timm/resnet18.a1_in1k",
            or a folder that holds one. No code is run from either. Of CLIP or SigLIP, the image half is used.
        size: The side that images are stretched to.
        files: Where the model lies, if it has been found already.
        own_colours: Whether to scale and order the channels as the model's own image processor does.
            False takes only its mean and standard deviation.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, size: int, files: ModelFiles | None = None, own_colours: bool = True
    ) -> None:
        super().__init__()
        self.size = size
        with loading(name):
            files = files or ModelFiles.find(name)
            self.network, colours = (
                _from_timm(files, size) if files.is_timm else _from_transformers(files, own_colours)
            )
            self.order = list(colours.order[: len(colours.mean)])
            self.register_buffer("mean", torch.tensor(colours.mean).view(-1, 1, 1))
            self.register_buffer("std", torch.tensor(colours.std).view(-1, 1, 1))
            self.eval().requires_grad_(False).float()
            self.network(self.mean.new_zeros(1, len(self.order), size, size))  # fail here if ever

    def forward(self, x: Tensor) -> Tensor:
        """The features of a batch `x`, as `(n, width)`."""
        if x.shape[-2:] != (self.size, self.size):
            x = F.interpolate(x, (self.size, self.size), mode="bilinear", antialias=True)
        if x.shape[1] == 3:  # grey images broadcast to three channels
            x = x[:, self.order] if len(self.order) == 3 else x.mean(1, keepdim=True)
        return self.network((x - self.mean) / self.std)


def _from_timm(files: ModelFiles, size: int) -> tuple[nn.Module, _Colours]:
    import timm

    source = f"local-dir:{files.folder}"
    network = timm.create_model(source, pretrained=True, num_classes=0)
    config = vars(network)["pretrained_cfg"]
    if config.get("fixed_input_size"):
        network = timm.create_model(source, pretrained=True, num_classes=0, img_size=size)
    return network, _Colours(config["mean"], config["std"])


def _from_transformers(files: ModelFiles, own_colours: bool) -> tuple[nn.Module, _Colours]:
    from transformers import AutoImageProcessor

    whole = files.transformers_model()
    network = _Pooled(getattr(whole, "vision_model", whole))
    if not files.settings("preprocessor_config.json"):
        return network, _Colours()
    processor = AutoImageProcessor.from_pretrained(files.folder, trust_remote_code=False)
    if not own_colours or files.settings("config.json").get("num_channels") == 1:
        return network, _Colours(processor.image_mean, processor.image_std)

    # Processors have many switches for scale and channel order. Three plain images show their joint effect.
    plain = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white", (0, 100, 200))]
    pixels = processor(images=plain, return_tensors="pt")["pixel_values"].double().numpy()
    black, white, mixed = pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2]
    std = 1 / (white - black)
    mean, std = ([float(f"{value:.5g}") for value in values] for values in (-black * std, std))
    return network, _Colours(mean, std, np.rint((mixed - black) * std * 2.55).astype(int).tolist())


class _Pooled(nn.Module):
    """A transformers model's feature map averaged, or its first token beside the mean of the others."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        accepted = inspect.signature(network.forward).parameters
        if "pixel_values" not in accepted:
            raise ValueError("the items are images, and it is no image model")
        self.network = network
        self.options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in accepted else {}
        self.masked_patch = 0
        if "noise" in accepted:  # ViT-MAE, which would drop and shuffle patches at random
            config = vars(network)["config"]
            config.mask_ratio, self.masked_patch = 0.0, config.patch_size

    def forward(self, x: Tensor) -> Tensor:
        order = {}
        if self.masked_patch:
            patches = (x.shape[-1] // self.masked_patch) ** 2
            order["noise"] = torch.arange(patches, device=x.device).expand(len(x), -1)
        hidden = self.network(pixel_values=x, **self.options, **order).last_hidden_state
        return (
            hidden.mean((2, 3)) if hidden.dim() == 4 else torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], -1)
        )
