"""DIVA's classifier without the generative model: the baseline that says what DIVA adds."""

from collections.abc import Callable
from typing import cast

import numpy as np
from torch import Tensor, nn

from unbraid.data.errors import InputError
from unbraid.diva import labels
from unbraid.diva.classifier_model import ClassifierModel
from unbraid.diva.estimator import DIVA
from unbraid.diva.spec import DIVASpec
from unbraid.diva.story import Story
from unbraid.guides import DIVAGuide
from unbraid.guides.diva import EmptyGuide
from unbraid.inference import draws
from unbraid.inference.sites.rows import LabelledRows


class PlainClassifier(DIVA):
    """DIVA's class encoder and class head, trained on the labels alone. It takes DIVA's arguments.

    It has the same augmentation and steps and, on tables, the same prior on its weights. It gets no
    imagined domains and learns nothing from unlabelled rows, unless `site_weights` or `smoothing` says so.
    """

    _program: Callable[[DIVAGuide, DIVASpec], nn.Module] = ClassifierModel
    _switched_off = ("imagined_y", "consistent_y", "z_d", "z_x", "z_y")

    def _build(self, spec: DIVASpec) -> tuple[nn.Module, nn.Module]:
        return type(self)._program(cast(DIVAGuide, super()._build(spec)[1]), spec), EmptyGuide()

    def _story(self) -> Story:
        raise InputError("A PlainClassifier has no generative model. Fit a DIVA for this answer.")

    def _has_own_code(self) -> bool:
        return False

    def _with_domains(self, data: LabelledRows, columns: dict[str, np.ndarray]) -> LabelledRows:
        return labels.located(data)

    def _class_logits(self, x: Tensor) -> dict[str, Tensor]:
        return {"y": self.model_.classify(x).logits, "z_y": draws.mean(self.model_.encoder_y(x))}

    def _class_program(self) -> nn.Module | None:
        return self.model_
