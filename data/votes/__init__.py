"""Votes on pairs of items."""
