import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

PROGRAM = """
import sys, numpy as np, torch, unbraid
from safetensors.torch import save_file
from unbraid.inference import Objective
from unbraid.inference.svi.distributed import parallel

rank, folder = int(sys.argv[1]), sys.argv[2]
random = np.random.default_rng(0)
X, y, d = random.random((16, 8, 8)), np.arange(16) % 4 - 1, np.arange(16) % 2
classifier = unbraid.DIVA(max_steps=0, random_state=0, progress=False, device="cpu").fit(X, y, d)
objective = Objective(classifier.model_, classifier.guide_).eval()  # BatchNorm is frozen
noise = torch.randn(16, classifier.spec_.latent_dim, generator=torch.Generator().manual_seed(0))

rsample = torch.distributions.Normal.rsample

def gradients(run, rows):
    torch.distributions.Normal.rsample = lambda self, shape=(): self.loc + self.scale * noise[rows]
    objective.zero_grad()
    run(**classifier.batch(X[rows], y[rows], d[rows]), share=1 / len(X[rows]))[0].backward()
    return {name: parameter.grad.clone().contiguous() for name, parameter in objective.named_parameters()}

save_file(gradients(objective, slice(0, 16)), f"{folder}/joined{rank}")
torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
save_file(gradients(parallel(objective), slice(8 * rank, 8 * rank + 8)), f"{folder}/shared{rank}")

torch.distributions.Normal.rsample = rsample
prior = unbraid.models.NormalPrior(4)
prior.unused = torch.nn.Parameter(torch.zeros(1))
fitted = unbraid.DIVA(max_steps=4, batch_size=4, progress=False, device="cpu", validation_fraction=0.3)
fitted.set_params(latent_dim=4, parts={"prior_x": prior}).fit(X, y, d)
weights = {name: p.detach().contiguous() for name, p in fitted.guide_.named_parameters()}
save_file(weights, f"{folder}/fitted{rank}")
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_two_processes_give_the_gradient_of_one_on_the_joined_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    processes = [
        subprocess.Popen([sys.executable, "-c", PROGRAM, str(rank), str(tmp_path)]) for rank in (0, 1)
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for rank in (0, 1):
        shared, joined = load_file(tmp_path / f"shared{rank}"), load_file(tmp_path / "joined0")
        torch.testing.assert_close(shared, joined, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(
        load_file(tmp_path / "fitted0"), load_file(tmp_path / "fitted1"), rtol=0, atol=0
    )
