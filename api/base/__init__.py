"""The estimator that any model can subclass, its storage and its parts."""
