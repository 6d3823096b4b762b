"""Where the work runs: devices, random streams, and faster ways to run the networks."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.data.errors import Argument, InputError

#: Pyro's handlers and settings and PyTorch's random streams are global, so threads take turns with them.
#: `seeded` and `own_parameters` hold this lock, and every fit and answer runs inside one of the two.
#: A thread that such a block starts and waits for, such as a sampler's, must enter neither.
GLOBAL_STATE = threading.RLock()


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Check a device's name.

    Args:
        name: "cpu", "cuda" or "cuda:1". "auto" is CUDA where present, and otherwise the CPU, also on a Mac.

    Returns:
        The device. Under `torchrun`, each process gets a GPU of its own.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise InputError(
            Argument("device", name), "is not a device. Use 'auto', 'cpu', 'cuda' or 'cuda:0'."
        ) from None
    if device.type == "cpu":
        return device
    if device.type != "cuda":
        raise InputError(Argument("device", name), "is not supported. Use 'auto', 'cpu' or 'cuda'.")
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise InputError(
            Argument("device", name),
            f"was asked for, but PyTorch sees {torch.cuda.device_count()} CUDA devices. "
            "Use 'cpu' or 'auto', or install a CUDA build of PyTorch and its driver.",
        )
    return torch.device("cuda", index)


def reseed(device: torch.device, *key: int) -> None:
    """Start the random stream that belongs to `key`, on the CPU and on `device`."""
    seed = int(np.random.SeedSequence([len(key), *key]).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)


@contextmanager
def seeded(device: torch.device | int, *key: int) -> Iterator[None]:
    """Make the draws inside the block repeatable, and leave the caller's random state as it was.

    One thread at a time is inside such a block. The others wait.

    Args:
        device: A seed, which seeds the CPU and every GPU in use. Or a device, which seeds the CPU and
            that device from `key`.
        key: Further whole numbers. Each combination has a random stream of its own.

    Example:
        >>> import torch
        >>> with unbraid.inference.seeded(0):
        ...     first = torch.randn(3)
        >>> with unbraid.inference.seeded(0):
        ...     torch.equal(first, torch.randn(3))
        True
    """
    if isinstance(device, torch.device):
        gpus = [device] if device.type == "cuda" else []
    else:
        key = (device, *key)
        # PyTorch lists no generators until CUDA is first used, so work on a CPU does not start it.
        gpus = [torch.device("cuda", index) for index in range(len(torch.cuda.default_generators))]
    with GLOBAL_STATE, torch.random.fork_rng(gpus):
        for place in (torch.device("cpu"), *gpus):
            reseed(place, *key)
        yield


@contextmanager
def accelerated(
    programs: nn.Module, device: torch.device, *, compile: bool = False, bfloat16: bool = False
) -> Iterator[None]:
    """Compile the decoders and feature networks of `programs`, or run them in bfloat16 for a while.

    Only networks take either: the ELBO around them needs float32 and does not compile.
    """
    networks = [
        module for name, module in programs.named_modules() if name.endswith((".decoder", ".features"))
    ]
    changed = networks if compile or bfloat16 else []
    for network in changed:
        forward = _in_bfloat16(network.forward, device) if bfloat16 else network.forward
        network.forward = torch.compile(forward) if compile else forward
    try:
        yield
    finally:
        for network in changed:
            del network.forward


def _in_bfloat16(forward: Callable[..., Tensor], device: torch.device) -> Callable[..., Tensor]:
    def run(*inputs: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16):
            return forward(*inputs).float()

    return run
