"""A network that reads a factor from pixels. No model trains with it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.inference import seeded

STEPS = 1500


def _blurred(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)


class Judge(nn.Module):
    """Learns `target` from real images: a number if that holds floats, and otherwise a category.

    Half of its images are blurred, so that it need not rely on edges that no drawing has. It sees
    every category equally often, so that it favours none. With `smooth` it blurs all that it ever reads.
    """

    def __init__(
        self, images: np.ndarray, target: np.ndarray, steps: int = STEPS, smooth: bool = False
    ) -> None:
        super().__init__()
        self.smooth = smooth
        self.names, codes, counts = np.unique(target, return_inverse=True, return_counts=True)
        self.numeric = target.dtype.kind == "f"
        if self.numeric:
            wanted = torch.tensor((target - self.names[0]) / np.ptp(self.names)).float()[:, None]
            chances = torch.ones(len(target))
            loss = F.l1_loss
        else:
            wanted = torch.tensor(codes)
            chances = torch.tensor(1 / counts[codes])
            loss = F.cross_entropy  # type: ignore[assignment]

        with seeded(torch.device("cpu"), 0):
            self.convolutions = nn.Sequential()
            for inputs, outputs in ((images.shape[1], 16), (16, 32), (32, 48)):
                self.convolutions.extend(
                    [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
                )
            self.layout = nn.Sequential(
                nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Dropout(0.3), nn.Linear(768, 128)
            )
            self.answer = nn.Linear(128 + 48, 1 if self.numeric else len(self.names))
            optimizer = torch.optim.AdamW(self.parameters(), fused=True)
            for step, rows in enumerate(torch.multinomial(chances, 48 * steps, True).split(48)):
                x = torch.tensor(images[rows.numpy()] / 255).float()
                x[24:] = _blurred(_blurred(x[24:]))
                optimizer.param_groups[0]["lr"] = 4e-3 * (1 - step / steps)
                optimizer.zero_grad()
                loss(self(x), wanted[rows]).backward()
                optimizer.step()
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        if self.smooth:
            x = _blurred(_blurred(x))
        maps = self.convolutions(x.to(memory_format=torch.channels_last))
        return self.answer(torch.cat([self.layout(maps).relu(), maps.amax((2, 3))], 1))

    def read(self, images: np.ndarray) -> np.ndarray:
        """The target of each image, whose pixels are in [0, 1]."""
        with torch.no_grad():
            answers = self(torch.tensor(images).float()).numpy()
        if self.numeric:
            return self.names[0] + np.ptp(self.names) * answers[:, 0]
        return self.names[answers.argmax(1)]
