"""Values that change over training, as functions of the step (counted from 0)."""

import math


def warm_up(step: int, length: float, stair: int = 1) -> float:
    """A linear rise to 1. Like any scale, it stays above 0.

    Args:
        step: The step, counted from 0.
        length: The number of steps that the rise takes.
        stair: The number of steps for which each value is held.

    Returns:
        The value at `step`.
    """
    return 1.0 if length <= 0 else min(1.0, (step // stair + 1) * stair / length)


def one_cycle(step: int, steps: int) -> float:
    """A rise to 1 over the first fifth of the steps, then a cosine fall to nearly 0.

    Args:
        step: The step, counted from 0.
        steps: The length of the training.

    Returns:
        The share of the highest learning rate to use at `step`.
    """
    peak = 0.2 * steps
    if step < peak:
        return warm_up(step, peak)
    return 0.5 * (1 + math.cos(math.pi * (step - peak) / (steps - peak)))
