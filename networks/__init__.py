"""Encoders, decoders and blocks in plain `torch.nn`."""

from unbraid.networks.assembly import Assembly
from unbraid.networks.compact import (
    ConvolutionalDecoder,
    DenseDecoder,
    LayoutFeatures,
    PatternFeatures,
    Standardize,
    TableFeatures,
    ThumbnailFeatures,
)
from unbraid.networks.paper_common import prior_network
from unbraid.networks.paper_malaria import MalariaDecoder, MalariaFeatures
from unbraid.networks.paper_mnist import MNISTDecoder, MNISTFeatures

__all__ = [
    "Assembly",
    "ConvolutionalDecoder",
    "DenseDecoder",
    "LayoutFeatures",
    "MNISTDecoder",
    "MNISTFeatures",
    "MalariaDecoder",
    "MalariaFeatures",
    "PatternFeatures",
    "Standardize",
    "TableFeatures",
    "ThumbnailFeatures",
    "prior_network",
]
