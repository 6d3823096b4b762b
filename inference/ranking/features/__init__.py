"""The features on which the scores are regressed."""
