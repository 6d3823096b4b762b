"""What a user gave to a story that has no effect on its scores."""

from collections.abc import Collection

from torch import nn

from unbraid.inference.ranking.story.joint import JointModel
from unbraid.inference.ranking.story.outline import Outline


def unused_parts(
    model: nn.Module, joint: JointModel, shape: Outline, own_parts: Collection[str], featureless: bool
) -> list[str]:
    """Sentences on what the user gave that cannot affect the scores."""
    found = [
        f"The story's votes do not depend on the column {name!r}."
        for name in shape.unread
        if featureless or name not in shape.of_items
    ]
    for name in joint.idle:
        if name != "v" and (featureless or joint.levels[name] == "vote"):
            found.append(f"No vote depends on the latent {name!r}, so it cannot affect the scores.")
    for path in own_parts:
        root = path.partition(".")[0]
        if featureless and not hasattr(model, root):
            found.append(f"The part {path!r} belongs to the guide, which this fit does not use.")
        elif featureless and root in ("decoder", "likelihood", "rescale_u"):
            found.append(f"The part {path!r} has no effect without features.")
        elif root.startswith("prior_") and (
            root not in shape.called or (featureless and root == "prior_v" and "v" in joint.idle)
        ):
            found.append(f"The story's scores and votes never use the part {path!r}.")
    return found
