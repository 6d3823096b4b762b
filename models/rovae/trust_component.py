"""What a trust component is."""

from unbraid.models.rovae.trust_base import Latents, Trust, as_trust, per_vote

__all__ = ["Latents", "Trust", "as_trust", "per_vote"]
