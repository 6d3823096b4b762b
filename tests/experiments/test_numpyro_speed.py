import numpy as np
import pytest
import torch
from pyro import poutine

from unbraid.experiments.rovae import numpyro_speed


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_both_samplers_get_the_same_density():
    util = pytest.importorskip("numpyro.infer.util")
    votes = numpyro_speed.simulate(12, 200, 0)
    posterior = numpyro_speed.fit(votes, chains=1, draws=4, random_state=0, progress=False).posterior_
    for index in range(4):
        draw = {name: values[0, index] for name, values in posterior.draws.items() if name != "diverging"}
        ours = poutine.condition(posterior.model, {name: torch.tensor(value) for name, value in draw.items()})
        found = poutine.trace(ours).get_trace(**posterior.batch(), collapsed=True).log_prob_sum()
        wanted = util.log_density(numpyro_speed.in_numpyro(votes), (), {}, draw)[0]
        np.testing.assert_allclose(found.item(), wanted, atol=0.01)
