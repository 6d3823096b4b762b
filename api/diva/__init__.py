"""DIVA: a classifier for unseen domains."""
