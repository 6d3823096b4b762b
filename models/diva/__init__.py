"""DIVA's story, and the stories of its sites."""
