"""Distributions over one `x`, given a decoder's output."""
