"""Where a benchmark's files are: under `UNBRAID_DATA`, in the cache, or at their official address."""

import os
from dataclasses import dataclass
from pathlib import Path

from unbraid.data.errors import InputError
from unbraid.data.files import cache_dir


@dataclass(frozen=True)
class Source:
    """A data set's official file, the other names that it or its unpacked folder goes by, and its origin."""

    title: str
    file: str
    other_names: tuple[str, ...] = ()
    url: str | None = None
    checksum: str | None = None
    origin: str = ""  # where to get it by hand, if it has no `url`


def locate(source: Source) -> Path:
    """The source's file or folder, downloaded first if it is nowhere on disk and has an address."""
    downloads = cache_dir() / "downloads"
    own = os.environ.get("UNBRAID_DATA")
    folders = [Path(own).expanduser(), downloads] if own else [downloads]
    for folder in folders:
        for name in (source.file, *source.other_names):
            if (folder / name).exists():
                return folder / name
    remedy = (
        f"Get it from {source.url or source.origin} and put it at {folders[0] / source.file}, "
        f"or set UNBRAID_DATA to the folder that holds {source.file}."
    )
    if source.url is None:
        raise InputError(f"{source.title} was not found and has no automatic download. {remedy}")
    try:
        return _download(source.url, source.checksum, downloads / source.file)
    except OSError as error:  # includes every network error of `requests`
        raise InputError(
            f"{source.title} was not found and the download failed ({type(error).__name__}). {remedy}"
        ) from error
    except ValueError as error:
        raise InputError(f"The download of {source.title} has the wrong checksum. {remedy}") from error


def _download(url: str, checksum: str | None, target: Path) -> Path:
    import pooch

    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(pooch.retrieve(url, checksum, fname=target.name, path=target.parent, progressbar=True))
