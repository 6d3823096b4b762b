"""DIVA's answers follow the story that a user wrote. Each test is seeded, on a small simulated table."""

import inspect

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional as F

import unbraid
from unbraid import InputError, guides, models

random = np.random.default_rng(0)
Y, D, STYLE = np.arange(300) % 3, np.arange(300) // 3 % 2, random.normal(size=300)
ANGLE = random.uniform(0, 60, size=300)
LOADINGS = random.normal(size=(6, 12))
NOISE = 0.2 * random.normal(size=(300, 12))


def table(y=Y, d=D, angle=0.0):
    """The rows, as they would be in these classes and domains and at these angles."""
    y, d, angle = np.broadcast_arrays(y, d, angle, STYLE)[:3]
    return np.column_stack([2 * np.eye(3)[y], 2 * d, angle / 15, STYLE]) @ LOADINGS + NOISE


X = table()
JUDGE = LogisticRegression().fit(X, Y)
OTHER = (Y + 1) % 3


@pytest.fixture(scope="module")
def fit(diva):
    def fit(X=X, y=Y, domains=D, extra=None, **params):
        params = {"max_steps": 120, "batch_size": 100, "latent_dim": 16, "calibrate": False} | params
        return diva(**params).fit(X, y, domains, extra=extra)

    return fit


class Restated(models.DIVAModel):
    """The stock story with its priors under other names, and with no use for `latents`."""

    def __init__(self, *args):
        super().__init__(*args)
        self.of_class, self.classes = self.prior_y, self.prior_class
        del self.prior_y, self.prior_class

    def forward(self, x, d, y=None, share=1.0, alpha_d=1.0, alpha_y=1.0, beta=1.0):
        with pyro.plate("rows", len(x)), poutine.scale(scale=share):
            if y is None:
                y = pyro.sample("y", self.classes())
            with poutine.scale(scale=beta):
                z_d = pyro.sample("z_d", self.prior_d(d))
                z_x = pyro.sample("z_x", self.prior_x())
                z_y = pyro.sample("z_y", self.of_class(y))
            pyro.sample("x", self.likelihood(self.decoder(torch.cat([z_d, z_x, z_y], -1))), obs=x)


class OnlySuper(guides.DIVAGuide):
    def latents(self, x):
        return super().latents(x)


class OwnForward(guides.DIVAGuide):
    def forward(self, x, d, y=None, labelled=None, share=1.0, alpha_d=1.0, alpha_y=1.0, beta=1.0):
        super().forward(x, d, y, labelled, share, alpha_d, alpha_y, beta)


@pytest.fixture(scope="module")
def stock(fit):
    return fit(max_steps=60, calibrate=True)


@pytest.mark.parametrize("own", [{"model": Restated}, {"guide": OnlySuper}, {"guide": OwnForward}])
def test_restating_the_stock_programs_changes_no_term_and_no_answer(fit, stock, own):
    restated = fit(max_steps=60, calibrate=True, **own)
    assert restated.weights_ == stock.weights_ and restated.spec_ == stock.spec_
    pd.testing.assert_frame_equal(restated.history_, stock.history_, rtol=1e-3)
    assert restated.training_sites_.temperature is not None
    for answer in (
        lambda fitted: fitted.predict_proba(X),
        lambda fitted: fitted.swap(X, y=OTHER, domain=1 - D),
        lambda fitted: fitted.sample(20, random_state=0),
        lambda fitted: fitted.decode(fitted.encode(X)),
    ):
        np.testing.assert_allclose(answer(restated), answer(stock), atol=1e-3)
    gap = unbraid.compare_models({"stock": stock, "restated": restated}, X[:100], draws=30)["difference"]
    assert gap.abs().max() < (0.1 if own.get("guide") is OwnForward else 1e-3)  # it draws in another order


def test_a_forward_of_ones_own_keeps_the_decoder_and_trains_each_weight(toy, diva):
    stock, own = (diva(model=model).fit(toy.images, toy.y, toy.domains) for model in (None, Restated))
    assert type(own.model_.decoder) is type(stock.model_.decoder)
    assert {"imagined_y", "z_y"} <= own.weights_.keys()
    pd.testing.assert_frame_equal(own.history_, stock.history_, rtol=1e-3)


def test_a_guide_that_reaches_z_y_in_its_own_way_is_calibrated(fit):
    class AfterTheDomain(guides.DIVAGuide):
        def __init__(self, **parts):
            super().__init__(**parts)
            self.encoder_y = guides.GaussianHead(16)

        def latents(self, x):
            z = {"z_d": pyro.sample("z_d", self.encoder_d(x)), "z_x": pyro.sample("z_x", self.encoder_x(x))}
            return z | {"z_y": pyro.sample("z_y", self.encoder_y(torch.cat([x, z["z_d"]], -1)))}

    fitted = fit(guide=AfterTheDomain, max_steps=60, calibrate=True)
    assert fitted.training_sites_.temperature is not None and fitted.score(X, Y) > 0.9


class ByClassAndDomain(models.DIVAModel):
    def __init__(self, *args):
        super().__init__(*args)
        self.prior_y = guides.GaussianHead(16, offset=0.0)
        self.prior_y.linear.learning_rate_factor = 10.0

    def latents(self, d, y):  # it does not broadcast over classes or domains
        return super().latents(d, torch.cat([F.one_hot(y, 3), F.one_hot(d, 2)], -1).float())


def test_swaps_follow_a_prior_that_reads_class_and_domain(fit):
    fitted = fit(model=ByClassAndDomain)
    assert JUDGE.score(fitted.swap(X, y=OTHER), OTHER) > 0.9
    assert JUDGE.score(fitted.swap(X, domain=1 - D), Y) > 0.9
    assert JUDGE.score(fitted.sample(300, y=OTHER, random_state=0), OTHER) > 0.8
    assert np.isfinite(fitted.score_samples(X[:5], draws=3)).all()


def test_a_swap_keeps_each_rows_own_noise(stock):
    rebuilt = stock.decode(stock.encode(X))
    unchanged = np.isclose(stock.swap(X, y=Y, domain=D), rebuilt, atol=1e-4).all(1)
    assert unchanged.mean() > 0.9


class Turning(models.DIVAModel):
    def __init__(self, *args):
        super().__init__(*args)
        self.prior_d = guides.GaussianHead(args[-1], offset=0.0)
        self.prior_d.linear.learning_rate_factor = 10.0

    def latents(self, d, y, angle):
        return super().latents((angle[:, None] - 30) / 15, y)


def test_a_continuous_domain_is_swapped_and_what_the_story_ignores_is_refused(fit):
    turned = table(d=0, angle=ANGLE)
    with pytest.warns(unbraid.InputWarning, match=r"Nothing reads extra\['unread'\]"):
        fitted = fit(turned, Y, None, {"angle": ANGLE, "unread": np.where(D, "a", "b")}, model=Turning)
    wanted = table(d=0, angle=10.0)
    before, after = (
        np.square(rows - wanted).mean() for rows in (turned, fitted.swap(turned, extra={"angle": 10}))
    )
    assert after < before / 3
    assert JUDGE.score(fitted.swap(turned, y=OTHER) - np.outer(ANGLE / 15, LOADINGS[4]), OTHER) > 0.9

    with pytest.raises(InputError, match=r"reads the column 'unread'.* They read the column 'angle'"):
        fitted.swap(turned, extra={"unread": "a"})
    with pytest.raises(InputError, match=r"'angel'.*fit had"):
        fitted.swap(turned, extra={"angel": 1.0})
    with pytest.raises(InputError, match="Give 300 entries"):
        fitted.swap(turned, extra={"angle": [1.0, 2.0]})
    with pytest.raises(InputError, match="missing or infinite"):
        fitted.swap(turned, extra={"angle": np.nan})
    for answer in (fitted.sample, lambda: fitted.score_samples(turned)):
        with pytest.raises(InputError, match=r"'z_d' reads the column 'angle'. Pass it in extra"):
            answer()
    binned = fit(turned, Y, 30 * (ANGLE > 30), {"angle": ANGLE}, model=Turning, max_steps=1)
    with pytest.raises(InputError, match=r"reads the domain.* They read the column 'angle'"):
        binned.swap(turned, domain=30)


class Hierarchy(guides.DIVAGuide):
    def __init__(self, **parts):
        super().__init__(**parts)
        self.encoder_x = guides.GaussianHead(16)

    def latents(self, x):
        z = {"z_d": pyro.sample("z_d", self.encoder_d(x)), "z_y": pyro.sample("z_y", self.encoder_y(x))}
        return z | {"z_x": pyro.sample("z_x", self.encoder_x(torch.cat([x, z["z_y"]], -1)))}


def test_a_latent_that_reads_another_is_encoded_in_any_order_of_the_rows(fit):
    fitted = fit(guide=Hierarchy, max_steps=5)
    forwards, backwards = fitted.encode(X), fitted.encode(X[::-1])
    np.testing.assert_allclose(forwards["z_x"], backwards["z_x"][::-1], atol=1e-5)
    z_y = torch.from_numpy(forwards["z_y"])
    by_hand = fitted.guide_.encoder_x(torch.cat([fitted.batch(X, Y, D)["x"], z_y], -1)).mean.detach()
    np.testing.assert_allclose(forwards["z_x"], by_hand, atol=1e-5)
    assert fitted.to_arviz(4, rows=[0, 5]).posterior["z_x"].shape == (1, 4, 2, 16)
    assert np.isfinite(fitted.score_samples(X[:5], draws=3)).all()


@pytest.mark.parametrize("program", ["model_", "guide_"])
def test_a_misspelt_weight_is_refused(stock, program):
    with pytest.raises(TypeError, match="no weight 'betta'"):
        getattr(stock, program)(**stock.batch(X, Y, D), betta=3)


class NoisyLabels(models.DIVAModel):
    def forward(self, **batch):
        confusion = pyro.sample("confusion", dist.Dirichlet(1 + 10 * torch.eye(3)).to_event(1))
        super().forward(confusion=confusion, **batch)

    def latents(self, d, y, confusion):
        true_class = pyro.sample(
            "true_class", dist.Categorical(confusion[y]), infer={"enumerate": "parallel"}
        )
        return super().latents(d, true_class)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_confusion_matrix_needs_no_guide_and_is_exported_and_saved(fit, tmp_path):
    noisy = np.where((Y == 0) & (np.arange(300) % 5 < 2), 1, Y)
    fitted = fit(y=np.where(np.arange(300) < 20, -1, noisy), model=NoisyLabels, max_steps=150)
    posterior = fitted.to_arviz(100).posterior.isel(chain=0)
    confusion = posterior["confusion"].mean("draw").to_numpy()
    assert confusion[1, 0] == pytest.approx(2 / 7, abs=0.1) and confusion[0, 0] > 0.85
    doubt = (posterior["true_class"] != noisy).mean("draw").to_numpy()
    assert doubt[noisy != Y].mean() > 0.7 and doubt[noisy == Y].mean() < 0.1
    assert JUDGE.score(fitted.swap(X, y=OTHER), OTHER) > 0.8
    assert np.isfinite(fitted.kl_by_coordinate(X)).all()

    fitted.save(tmp_path)
    loaded = unbraid.load(tmp_path, model=NoisyLabels)
    np.testing.assert_array_equal(loaded.score_samples(X[:9], draws=3), fitted.score_samples(X[:9], draws=3))
    np.testing.assert_array_equal(loaded.decode(loaded.encode(X)), fitted.decode(fitted.encode(X)))


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [30, 300])
def test_a_shared_latent_has_its_exact_posterior_at_any_batch_size(fit, batch_size):
    class WithLevel(models.DIVAModel):
        def forward(self, **batch):
            super().forward(level=pyro.sample("level", dist.Normal(0.0, 0.1)), **batch)

        def latents(self, d, y, level, reading):
            pyro.sample("reading", dist.Normal(level, 2.0), obs=reading)
            return super().latents(d, y)

    reading = 1 + 0.1 * STYLE
    settings = {"model": WithLevel, "objective": "paper", "warmup_steps": 0, "learning_rate": 0.005}
    fitted = fit(extra={"reading": reading}, batch_size=batch_size, max_steps=200, **settings)
    level = fitted.to_arviz(var_names=["level"], rows=[0]).posterior["level"]
    precision = 100 + 300 / 4
    assert float(level.mean()) == pytest.approx(reading.sum() / 4 / precision, abs=0.05)
    assert float(level.std()) == pytest.approx(precision**-0.5, rel=0.35)


def test_a_rows_latent_needs_no_guide_and_neither_does_another_support(fit):
    class WithGain(models.DIVAModel):
        def latents(self, d, y):
            return super().latents(d, y) | {"gain": pyro.sample("gain", dist.LogNormal(0.0, 0.5))}

    positive = {"prior_x": lambda: dist.HalfNormal(torch.ones(3)).to_event(1)}
    fitted = fit(model=WithGain, parts=positive, max_steps=5, warm_start=True)
    supplied = fitted.guide_.supplied
    assert fitted.fit(X, Y, D).guide_.supplied is supplied
    latents = fitted.encode(X)
    assert latents["gain"].shape == (300,) and latents["z_x"].shape == (300, 3) and latents["z_x"].min() > 0
    np.testing.assert_allclose(fitted.encode(X[::-1])["gain"][::-1], latents["gain"], atol=1e-5)
    assert not np.allclose(fitted.decode(latents), fitted.decode(latents | {"gain": latents["gain"] + 1}))
    assert fitted.to_arviz(3).posterior["gain"].dims == ("chain", "draw", "item")


def test_the_evidence_sums_over_a_domain_that_x_itself_reads(fit):
    class Shifted(models.DIVAModel):
        def forward(self, x, d, y, share, beta, **others):  # for labelled rows alone
            with pyro.plate("rows", len(x)), poutine.scale(scale=share):
                with poutine.scale(scale=beta):
                    z = pyro.sample("z", dist.Normal(y.float(), 1.0))
                pyro.sample("x", dist.Normal((z + 2 * d - 2)[:, None], 1.0).to_event(1), obs=x)

        def __init__(self, decoder, *args):
            super().__init__(nn.Identity(), *args)

    fitted = fit(X[:, :1], model=Shifted, max_steps=40)
    x = torch.tensor((X[:5, 0] - X[:, 0].mean()) / X[:, 0].std())
    centres = torch.tensor([y + 2.0 * d - 2 for y in range(3) for d in range(2)])
    exact = dist.Normal(centres[:, None], 2**0.5).log_prob(x).logsumexp(0) - np.log(6 * X[:, 0].std())
    np.testing.assert_allclose(fitted.score_samples(X[:5, :1], draws=5000), exact, atol=0.1)


class Unscaled(Restated):
    def forward(self, x, d, y, share, beta, **others):
        super().forward(x, d, y, share)


class Counted(models.DIVAModel):
    def latents(self, d, y):
        return super().latents(d, y) | {"count": pyro.sample("count", dist.Poisson(3.0))}


class Unreturned(models.DIVAModel):
    def latents(self, d, y):
        super().latents(d, y)


class MovingBounds(models.DIVAModel):
    def latents(self, d, y):
        return super().latents(d, y) | {"gain": pyro.sample("gain", dist.Uniform(0.0, 1.0 + y))}


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (Counted, Y, "'count' cannot be listed"),
        (NoisyLabels, Y % 2, "out of range.* y takes 2 values and d takes 2"),
        (NoisyLabels, np.arange(300) % 5, "out of range.* y takes 5 values"),
        (Unreturned, Y, "latents returned None"),
        (Turning, Y, "'angle'. Give fit each as a column in extra"),
        (MovingBounds, Y, "bounds of 'gain' are not fixed"),
        (Unscaled, Y, r"sample 'z_d' under poutine.scale\(scale=share \* beta\)"),
        (Restated, np.where(D, Y, -1), "Some rows have no 'y'"),
    ],
)
def test_no_message_speaks_of_a_guide_to_a_user_who_wrote_none(fit, model, y, message):
    with pytest.raises(InputError, match=message) as raised:
        fit(y=y, model=model)
    assert "guide" not in str(raised.value)


def test_a_guide_that_needs_more_than_x_is_refused_and_never_fed_a_stand_in(fit):
    class ReadsAngle(guides.DIVAGuide):
        def latents(self, x, angle):
            z = {"z_d": pyro.sample("z_d", self.encoder_d(x + angle[:, None]))}
            return z | {
                "z_x": pyro.sample("z_x", self.encoder_x(x)),
                "z_y": pyro.sample("z_y", self.encoder_y(x)),
            }

    fitted = fit(extra={"angle": ANGLE}, guide=ReadsAngle, max_steps=1)
    assert len(fitted.predict(X)) == 300
    assert np.isfinite(fitted.score_samples(X[:3], draws=2, extra={"angle": ANGLE[:3]})).all()
    with pytest.raises(InputError, match="reads the column 'angle' for 'z_d'"):
        fitted.encode(X)


def test_a_story_may_observe_the_label_and_sample_the_class_of_every_row(fit):
    class Mislabelled(models.DIVAModel):
        def forward(self, y, labelled, **batch):
            super().forward(label=y, **batch)

        def latents(self, d, y, label):
            pyro.sample("label", dist.Categorical((0.1 + 0.7 * torch.eye(3))[y]), obs=label)
            return super().latents(d, y)

    fitted = fit(model=Mislabelled, max_steps=3)
    assert {"y", "label", "classify_y"} <= set(fitted.history_)
    assert fitted.to_arviz(2).posterior["p_y"].shape == (1, 2, 300, 3)
    assert not np.allclose(fitted.swap(X[:3], y=0), fitted.swap(X[:3], y=1))
    assert np.isfinite(fitted.score_samples(X[:3], draws=2)).all()


def test_a_latent_below_a_swapped_one_moves_with_its_prior(fit):
    class Below(models.DIVAModel):
        def latents(self, d, y):
            z_y = pyro.sample("z_y", dist.Normal(10.0 * y[..., None].expand(*y.shape, 16), 1.0).to_event(1))
            z_x = pyro.sample("z_x", dist.Normal(2 * z_y, 1.0).to_event(1))
            return {"z_d": pyro.sample("z_d", self.prior_d(d)), "z_x": z_x, "z_y": z_y}

    fitted = fit(model=Below, max_steps=0)  # so every row is of class 0, as far as the story can tell
    z = fitted.encode(X[:5])
    by_hand = fitted.decode(z | {"z_y": z["z_y"] + 10, "z_x": z["z_x"] + 20})
    np.testing.assert_allclose(fitted.swap(X[:5], y=1), by_hand, rtol=1e-4, atol=1e-3)


class UnknownMix(models.DIVAModel):
    def __init__(self, *args):
        super().__init__(*args)
        self.prior_class = lambda mix: dist.Categorical(mix)

    def forward(self, **batch):
        super().forward(mix=pyro.sample("mix", dist.Dirichlet(torch.ones(3))), **batch)


@pytest.mark.parametrize("unlabelled", [0, 20])
def test_a_class_prior_learns_from_the_labelled_rows(fit, tmp_path, unlabelled):
    y = np.array([0, 0, 0, 0, 0, 0, 1, 1, 1, 2] * 30)
    labels = np.where(np.arange(300) < unlabelled, -1, y)
    fit(table(y), labels, model=UnknownMix, max_steps=80).save(tmp_path)
    loaded = unbraid.load(tmp_path, model=UnknownMix)
    mix = loaded.to_arviz(200, X=X[:1], var_names="mix").posterior["mix"]
    np.testing.assert_allclose(mix.mean(["chain", "draw"]), [0.6, 0.3, 0.1], atol=0.06)
    assert loaded.sample(3).shape == (3, 12) and np.isfinite(loaded.score_samples(X[:3], draws=2)).all()


def test_deterministic_sites_are_exported_draw_by_draw(fit):
    class Computing(models.DIVAModel):
        def forward(self, **batch):
            with pyro.plate("sites", 2):
                scale = pyro.sample("scale", dist.LogNormal(0.0, 1.0))
                pyro.deterministic("variance", scale**2, event_dim=0)
            super().forward(scale=scale, **batch)

        def latents(self, d, y, scale, angle):
            z = super().latents(d, y)
            pyro.deterministic("sum", z["z_x"][..., 0] * scale[d] + y + angle, event_dim=0)
            return z

    fitted = fit(model=Computing, extra={"angle": ANGLE}, max_steps=2)
    found = fitted.to_arviz(4).posterior
    assert found["variance"].dims[2:] == ("sites",) and found["sum"].dims[2:] == ("item",)
    np.testing.assert_allclose(found["variance"], found["scale"] ** 2, rtol=1e-5)
    by_hand = found["z_x"].values[..., 0] * found["scale"].values[..., D] + Y + ANGLE
    np.testing.assert_allclose(found["sum"], by_hand, atol=1e-4)

    assert fitted.to_arviz(2, X=X[:3], extra={"angle": ANGLE[:3]}).posterior["sum"].shape == (1, 2, 3)
    assert "variance" in fitted.to_arviz(2, X=X[:3], var_names="variance").posterior
    with pytest.raises(InputError, match="'sum' reads the column 'angle'"):
        fitted.to_arviz(2, X=X[:3])
    assert fitted.sample(2).shape == (2, 12)


def test_a_missing_value_that_a_prior_reads_is_named_unless_the_story_deals_with_it(fit):
    class Filling(Turning):
        def latents(self, d, y, angle):
            return super().latents(d, y, angle.nan_to_num(30.0))

    gaps = {"angle": np.where(Y, ANGLE, np.nan)}
    fitted = fit(model=Turning, extra={"angle": ANGLE}, max_steps=1)
    for refused in (
        lambda: fit(model=Turning, extra=gaps),
        lambda: fitted.sample(300, extra=gaps),
        lambda: fitted.score_samples(X, extra=gaps),
    ):
        with pytest.raises(InputError, match=r"extra\['angle'\] has missing values, and the site 'z_d'"):
            refused()
    assert np.isfinite(fit(model=Filling, extra=gaps, max_steps=1).sample(300, extra=gaps)).all()


def test_a_swap_does_without_a_column_that_only_the_class_prior_reads(fit):
    class ByAngle(models.DIVAModel):
        def __init__(self, *args):
            super().__init__(*args)
            self.prior_class = lambda angle: dist.Categorical(logits=(angle[:, None] - 30) * torch.arange(3))

    fitted = fit(model=ByAngle, extra={"angle": ANGLE}, max_steps=2)
    np.testing.assert_allclose(fitted.swap(X[::-1], y=1)[::-1], fitted.swap(X, y=1), atol=1e-4)
    with pytest.raises(InputError, match="reads the column 'angle', so a swap of it would change nothing"):
        fitted.swap(X, extra={"angle": 0.0})


@pytest.mark.slow
def test_a_swap_goes_the_whole_way_with_two_coordinates(fit):
    rows = 0.5 * np.random.default_rng(0).normal(size=(300, 8))
    rows[:, :3] += 4 * np.eye(3)[Y]
    rows[:, 3:5] += 2 * D[:, None]
    fitted = fit(rows, latent_dim=2, max_steps=None, random_state=1)
    gain = (fitted.swap(rows, y=OTHER) - rows)[np.arange(300), OTHER]
    assert gain.mean() == pytest.approx(4, abs=0.25) and fitted.score(rows, Y) > 0.99


def test_load_does_not_ask_for_a_part_that_forward_assigns(fit, tmp_path):
    class Assigning(models.DIVAModel):
        def forward(self, **batch):
            mix = pyro.sample("mix", dist.Dirichlet(torch.ones(3)))
            self.prior_class = lambda: dist.Categorical(mix)
            super().forward(**batch)

    fitted = fit(model=Assigning, max_steps=2)
    for _ in range(2):
        fitted.save(tmp_path)
        before = fitted.sample(5, random_state=0)
        fitted = unbraid.load(tmp_path, model=Assigning)
        np.testing.assert_array_equal(fitted.sample(5, random_state=0), before)
    assert len(fitted.set_params(warm_start=True).fit(X, Y, D).history_) == 2


def test_the_papers_forwards_take_the_papers_arguments_alone():
    for program in (models.DIVAModel, guides.DIVAGuide):
        kinds = {parameter.kind for parameter in inspect.signature(program.forward).parameters.values()}
        assert kinds == {inspect.Parameter.POSITIONAL_OR_KEYWORD}
