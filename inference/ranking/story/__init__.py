"""A user's story as one joint density, and what a run of it shows."""
