"""Frozen pretrained image encoders from timm or transformers."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.data.errors import InputError

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """Images in [0, 1] to pooled features, at `size` pixels a side.

    `name` is a model on huggingface.co, such as "facebook/dinov2-small" or
    "timm/resnet18.a1_in1k", or a folder that holds one. No code is run from either.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        self.size = size
        try:
            self.network, (mean, std) = _from_timm(name, size) if _is_timm(name) else _from_transformers(name)
        except ImportError as error:
            raise InputError(
                f"backbone={name!r} needs {error.name or 'timm and transformers'}. "
                'In a clone of unbraid, run: pip install ".[backbones]"'
            ) from error
        except (OSError, RuntimeError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"backbone={name!r} could not be loaded ({reason}). Give the name of an image model on "
                "huggingface.co, or the folder of one that you have downloaded."
            ) from error
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))
        self.eval().requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-2:] != (self.size, self.size):
            x = F.interpolate(x, (self.size, self.size), mode="bilinear", antialias=True)
        return self.network((x - self.mean) / self.std)  # grey images broadcast to three channels


def _is_timm(name: str) -> bool:
    config = Path(name) / "config.json"
    if config.is_file():
        return "architecture" in json.loads(config.read_text(encoding="utf-8"))
    return name.startswith("timm/") or "/" not in name


def _from_timm(name: str, size: int) -> tuple[nn.Module, Any]:
    import timm

    source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}" if "/" in name else name
    network = timm.create_model(source, pretrained=True, num_classes=0)
    config: Any = network.pretrained_cfg
    if config.get("fixed_input_size"):
        network = timm.create_model(source, pretrained=True, num_classes=0, img_size=size)
    return network, (config["mean"], config["std"])


def _from_transformers(name: str) -> tuple[nn.Module, Any]:
    from transformers import AutoImageProcessor, AutoModel

    network = AutoModel.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
    if network.main_input_name != "pixel_values":
        raise ValueError("it is no image model")
    try:
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except OSError:
        return _Pooled(network), _IMAGENET
    return _Pooled(network), (processor.image_mean, processor.image_std)


class _Pooled(nn.Module):
    """A transformers model's feature map averaged, or its class token beside its patches' mean."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        fixed_size = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if fixed_size else {}

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.network(pixel_values=x, **self.options).last_hidden_state
        return (
            hidden.mean((2, 3)) if hidden.dim() == 4 else torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], -1)
        )
