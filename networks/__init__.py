"""Encoders, decoders and blocks in plain `torch.nn`."""

from unbraid.networks.compact import (
    ConvolutionalDecoder,
    DenseDecoder,
    LayoutFeatures,
    PatternFeatures,
    TableFeatures,
    ThumbnailFeatures,
)

__all__ = [
    "ConvolutionalDecoder",
    "DenseDecoder",
    "LayoutFeatures",
    "PatternFeatures",
    "TableFeatures",
    "ThumbnailFeatures",
]
