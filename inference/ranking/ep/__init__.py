"""Expectation propagation, the engine of the stock story."""
