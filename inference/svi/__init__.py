"""The one SVI loop, with its objective, schedules, CUDA graphs and checkpoints."""
