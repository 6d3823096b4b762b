"""Classes and domains."""
