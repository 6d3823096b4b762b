"""ROVAE: a score from noisy pairwise comparisons."""
