"""Encoders, decoders and blocks in plain `torch.nn`."""

from unbraid.networks.assembly import Assembly
from unbraid.networks.compact import (
    DenseDecoder,
    LayoutFeatures,
    PatternFeatures,
    TableFeatures,
    ThumbnailFeatures,
)

__all__ = [
    "Assembly",
    "DenseDecoder",
    "LayoutFeatures",
    "PatternFeatures",
    "TableFeatures",
    "ThumbnailFeatures",
]
