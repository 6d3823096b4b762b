"""The one place that opens and writes files. A zip is read like a folder, and is never extracted."""

from __future__ import annotations

import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Self

from unbraid.data.errors import InputError

MAX_UNPACKED_BYTES = 200 * 2**30
MAX_FILE_BYTES = 2 * 2**30
_JUNK = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir"})
_DRAFT = ".unfinished-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A fresh path to write a file or folder to, which takes the place of `path` if the block succeeds.

    A crash leaves either the old content or the new, and no reader sees half of it.

        with replacing(path) as draft:
            np.savez(draft, x=x)
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.parent / f"{_DRAFT}{uuid.uuid4().hex}{path.suffix}"
    try:
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`, completely or not at all."""
    with replacing(path) as draft:
        draft.write_bytes(content)


def drafts_in(folder: Path) -> list[Path]:
    """What `replacing` is writing in `folder`, or left there when its process was killed."""
    return sorted(folder.glob(f"{_DRAFT}*"))


def cache_dir() -> Path:
    """`UNBRAID_CACHE`, or else the user's cache folder. It may not exist yet, and is safe to delete."""
    if chosen := os.environ.get("UNBRAID_CACHE"):
        return Path(chosen).expanduser()
    import pooch  # slow to import

    return Path(pooch.os_cache("unbraid"))


class Files:
    """The files under `path`: a folder, a zip, `archive.zip/inner`, or a single file in any of them.

    `names` holds their sorted relative POSIX paths, without hidden files and the litter of file managers.

        with Files("faces.zip/images") as files:
            first = files.read(files.names[0])
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.root = self.path  # what `names` are relative to
        self._zip: zipfile.ZipFile | None = None
        self._members: dict[str, zipfile.ZipInfo] = {}
        if archive := enclosing_zip(self.path):
            self._open_zip(archive)
            self.names = sorted(self._members)
        elif self.path.is_dir():
            self.names = sorted(_walk(self.path, "", {self.path.resolve()}))
        elif self.path.is_file():
            self.root, self.names = self.path.parent, [self.path.name]
        else:
            raise InputError(f"{path} does not exist. Check the path.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._zip is not None:
            self._zip.close()

    def read(self, name: str) -> bytes:
        """The content of one of `names`."""
        try:
            size, _ = self.stamp(name)
            if size > MAX_FILE_BYTES:
                raise OSError(f"it has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
            if self._zip is None:
                return (self.root / name).read_bytes()
            with self._zip.open(self._members[name]) as member:
                return member.read(size + 1)  # never unpacks much more than the declared size
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{self.root / name} cannot be read: {error}.") from None

    def stamp(self, name: str) -> tuple[int, str]:
        """A file's size, and a text that changes when its content does."""
        if self._zip is not None:
            return self._members[name].file_size, str(self._members[name].CRC)
        status = (self.root / name).stat()
        return status.st_size, f"{status.st_mtime_ns}/{status.st_ctime_ns}"

    def _open_zip(self, archive: Path) -> None:
        try:
            self._zip = zipfile.ZipFile(archive)
        except (OSError, zipfile.BadZipFile, NotImplementedError) as error:
            raise InputError(f"{archive} is not a readable zip ({error}). Copy or pack it again.") from None
        try:
            self._members = self._under(_checked_members(self._zip, archive), archive)
        except InputError:
            self.close()
            raise

    def _under(self, members: dict[str, zipfile.ZipInfo], archive: Path) -> dict[str, zipfile.ZipInfo]:
        if self.path == archive:
            return members
        inner = self.path.relative_to(archive).as_posix()
        if inner in members:
            self.root = self.path.parent
            return {self.path.name: members[inner]}
        prefix = f"{inner}/"
        found = {name.removeprefix(prefix): info for name, info in members.items() if name.startswith(prefix)}
        if not found:
            top = sorted({name.split("/")[0] for name in members})
            raise InputError(f"{archive} has no {inner!r}. Its top level holds: {', '.join(top[:8])}.")
        return found


def enclosing_zip(path: Path) -> Path | None:
    """The zip that `path` is, or lies in."""
    return next((p for p in (path, *path.parents) if p.suffix.lower() == ".zip" and p.is_file()), None)


def _is_junk(part: str) -> bool:
    return part.startswith(".") or part.casefold() in _JUNK


def _walk(folder: Path, prefix: str, above: set[Path]) -> list[str]:
    """The files under `folder`. Links are followed, except back to a folder `above`."""
    names = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if _is_junk(entry.name):
                    continue
                if not entry.is_dir():
                    names.append(prefix + entry.name)
                elif (real := Path(entry.path).resolve()) not in above:
                    names += _walk(real, f"{prefix}{entry.name}/", above | {real})
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}. Check its permissions.") from None
    return names


def _checked_members(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    unpacked = sum(info.file_size for info in archive.infolist())
    if unpacked > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} unpacks to {unpacked:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}. "
            "If you trust it, unpack it and give the folder."
        )
    members = {}
    for info in archive.infolist():
        name = _member_name(info)
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if ".." in parts or PureWindowsPath(name).anchor:
            raise InputError(f"{path} has a member outside its own folder: {name!r}. Pack it again.")
        if name.endswith("/") or any(map(_is_junk, parts)):
            continue
        name = "/".join(parts)
        if name in members:
            raise InputError(f"{path} has two members named {name!r}. Pack it again.")
        members[name] = info
    return members


def _member_name(info: zipfile.ZipInfo) -> str:
    """Windows packers may write backslashes, and macOS writes UTF-8 without setting the flag for it."""
    name = info.filename.replace("\\", "/")
    try:
        return name if info.flag_bits & 0x800 else name.encode("cp437").decode("utf-8")
    except UnicodeError:
        return name
