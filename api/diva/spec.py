"""What a DIVA is built from."""

from dataclasses import dataclass

from unbraid.base.spec import Spec


@dataclass(frozen=True, kw_only=True)
class DIVASpec(Spec):
    """The sizes and choices of one DIVA."""

    counts = ("class_probs",)

    architecture: str = "compact"
    objective: str = "paper"
    latent_dim: int = 32
    n_domains: int = 1
    class_probs: tuple[float, ...] = ()
    smoothing: float | None = None
    gamma: float | None = None
    rectified: bool = True
    """Whether the compact classifiers read their latent through a ReLU, as the paper's do."""
