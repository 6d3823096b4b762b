"""Where downloads and decoded images are kept."""

import os
from pathlib import Path


def cache_dir() -> Path:
    """`UNBRAID_CACHE`, or else the user's cache folder. It may not exist yet, and is safe to delete."""
    if chosen := os.environ.get("UNBRAID_CACHE"):
        return Path(chosen).expanduser()
    import pooch  # slow to import

    return Path(pooch.os_cache("unbraid"))
