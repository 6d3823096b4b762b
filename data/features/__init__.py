"""Rows of features as items."""
