"""Users' tables and images, benchmark sets, noise simulators and batches."""

from unbraid.data.errors import InputError, InputWarning

__all__ = ["InputError", "InputWarning"]
