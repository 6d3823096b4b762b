"""Further columns, torch data sets and torchvision's transforms."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import unbraid
from unbraid.data.augment import augmentations
from unbraid.models import DIVAModel, ROVAEModel
from unbraid.models.rovae.model import FeaturelessModel


class Watching(DIVAModel):
    def latents(self, d, y, row, site, flag):
        self.seen = y, row, site, flag
        return super().latents(d, y)


def test_columns_reach_the_model_by_name_beside_their_own_rows(toy, diva, tmp_path):
    extra = pd.DataFrame({"row": np.arange(60), "site": toy.domains, "flag": toy.t > 0.5, "unread": toy.t})
    fitted = diva(model=Watching).fit(toy.features, toy.y, extra=extra)
    y, row, site, flag = (column.numpy() for column in fitted.model_.seen)
    assert (y == toy.y[row]).all()
    assert (site == row % 2).all()
    assert (flag == (toy.t[row] > 0.5)).all()

    fitted.save(tmp_path)
    loaded = unbraid.load(tmp_path, model=Watching)
    assert loaded.extra_columns_ == {"row": None, "site": ["north", "south"], "flag": None, "unread": None}
    assert loaded.batch(toy.features[1:2], extra=extra[1:2])["site"].tolist() == [1]
    with pytest.raises(unbraid.InputError, match="'west', which was not seen"):
        loaded.batch(toy.features, extra=extra.assign(site="west"))


@pytest.mark.parametrize("stock", [ROVAEModel, FeaturelessModel])
def test_columns_of_items_and_of_votes_stay_beside_their_own(toy, rovae, stock):
    class Checking(stock):
        def margin(self, z, pairs, item, first):
            self.matches = [*getattr(self, "matches", []), bool((item[pairs] == first[:, None]).any(1).all())]
            return super().margin(z, pairs)

    X, votes = toy.features if stock is ROVAEModel else None, toy.votes.assign(tag=toy.votes["winner"] + 100)
    columns = {"extra": {"item": np.arange(60) + 100}, "vote_extra": {"first": votes["tag"]}}
    fitted = rovae(model=Checking, validation_fraction=0.2, inference="svi").fit(X, votes, **columns)
    fitted.model_(**fitted.batch(X, votes, **columns))
    assert len(fitted.model_.matches) >= 5 and all(fitted.model_.matches)
    with pytest.raises(unbraid.InputError, match="Choose from 'tag'"):
        rovae(model=Checking).fit(X, votes, vote_extra=["tga"])


def test_a_story_fitted_by_svi_samples_with_its_columns_and_shared_latents(toy, rovae):
    class Aged(ROVAEModel):
        def forward(self, age, **batch):
            super().forward(centre=age + pyro.sample("level", dist.Normal(0.0, 1.0)), **batch)

        def latents(self, centre):
            self.centre = centre.detach()
            return super().latents() | {"gain": pyro.sample("gain", dist.Normal(centre, 1.0))}

    fitted = rovae(model=Aged, inference="svi").fit(
        toy.features, toy.pairs, extra={"age": 100 * (toy.y == 0)}
    )
    assert fitted.sample(30, random_state=0).shape == (30, 3)
    assert np.diff(fitted.model_.centre.unique()) == pytest.approx([100])


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"age": range(59)}, "Give 60 entries"),
        ({"beta": range(60)}, "a Python name that the batch does not use"),
        ({"age": ["7", "n/a"] * 30}, "both 'n/a' and '7'"),
        (np.arange(60), "a dict of columns"),
        ({"age": pd.Series(range(60))[::-1]}, "in another order"),
    ],
)
def test_a_column_that_could_be_misread_is_refused(toy, diva, extra, message):
    with pytest.raises(unbraid.InputError, match=message):
        diva(model=DIVAModel).fit(pd.DataFrame(toy.features), toy.y, extra=extra)


def test_columns_for_the_stock_model_are_refused(toy, diva):
    with pytest.raises(unbraid.InputError, match="reads no extra column"):
        diva().fit(toy.features, toy.y, extra={"t": toy.t})


@pytest.mark.parametrize("transform", [None, v2.PILToTensor()])
def test_a_torchvision_data_set_gives_the_fit_of_its_arrays(toy, diva, transform, tmp_path):
    order = np.argsort(toy.y, kind="stable")
    pixels, y = np.uint8(255 * toy.images[order]), toy.y[order]
    for position, (image, label) in enumerate(zip(pixels, y, strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / str(label) / f"{position:02}.png")
    dataset, arrays = ImageFolder(tmp_path, transform), pixels[:, None].repeat(3, 1)
    fitted, expected = diva().fit(dataset), diva().fit(arrays, y)
    np.testing.assert_array_equal(fitted.predict_proba(dataset), expected.predict_proba(arrays))
    assert fitted.score(Subset(dataset, range(30))) == expected.score(arrays[:30], y[:30])

    Image.new("L", (9, 8)).save(tmp_path / "2" / "wide.png")
    with pytest.raises(unbraid.InputError, match=r"v2\.Resize"):
        diva().fit(ImageFolder(tmp_path, transform))


def test_a_tensor_data_set_brings_its_labels(toy, diva):
    assert diva().fit(TensorDataset(torch.tensor(toy.features), torch.tensor(toy.y))).classes_.tolist() == [
        0,
        1,
        2,
    ]


class OwnFlip(v2.RandomHorizontalFlip):
    pass


class Holder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = transforms.Compose([transforms.RandomHorizontalFlip()])

    def forward(self, x):
        assert x.dim() == 4
        return self.steps(x)


@pytest.mark.parametrize("own", [OwnFlip(), torch.nn.Sequential(v2.RandomHorizontalFlip()), Holder()])
def test_a_subclass_or_container_of_transforms_makes_a_choice_for_each_image(toy, own):
    torch.manual_seed(0)
    x = torch.tensor(toy.images[:, None])
    changed = augmentations(own)[0](x)
    kept = (changed == x).flatten(1).all(1)
    assert 15 < kept.sum() < 45
    assert torch.equal(changed[~kept], x[~kept].flip(-1))


def test_any_other_module_gets_the_whole_batch():
    module = torch.nn.Sequential(torch.nn.Dropout())
    assert augmentations(module) == [module]


def test_a_transform_makes_a_choice_for_each_image(toy, diva):
    torch.manual_seed(0)
    x = torch.tensor(toy.images[:, None])
    (flip,) = augmentations(v2.Compose([v2.RandomHorizontalFlip()]))
    assert 15 < (flip(x) == x).flatten(1).all(1).sum() < 45
    with pytest.raises(unbraid.InputError, match="own shape"):
        diva(augment=v2.RandomCrop(4)).fit(toy.images, toy.y)
