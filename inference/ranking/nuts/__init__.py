"""The No-U-Turn sampler, the engine of any other story."""
