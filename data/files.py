"""The one place that opens and writes files. A zip is read like a folder, and is never extracted."""

import gzip
import io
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
from unbraid.data.ids import near_matches

MAX_UNPACKED_BYTES = 200 * 2**30
MAX_FILE_BYTES = 2 * 2**30
DAMAGED = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
"""What reading a damaged or forbidden file raises."""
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
    except OSError as error:
        if error.errno and _DRAFT in str(error.filename or _DRAFT):  # a failed write names no file itself
            error.filename = str(path)
        raise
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


def read_bytes(path: Path) -> bytes:
    """The content of a file, a gzipped file, or a member written `archive.zip/inner/file.txt`."""
    with Files(path, folders=False) as files:
        content = files.read(path.name)
    if path.suffix.lower() != ".gz":
        return content
    unpacked = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            while unpacked.write(stream.read(2**24)):
                check_size(unpacked.tell(), path)
    except DAMAGED as error:
        raise InputError(f"{path} cannot be read: {error}. Check the file, or save it again.") from None
    return unpacked.getvalue()


def check_size(size: int, name: object) -> None:
    """Refuse a file before memory is taken for it."""
    if size > MAX_FILE_BYTES:
        raise InputError(f"{name} cannot be read: it has more than {MAX_FILE_BYTES:,} bytes, the limit.")


class Files:
    """The files under `path`: a folder, a zip, `archive.zip/inner`, or a single file in any of them.

    `names` holds their sorted relative POSIX paths, without hidden files and the litter of file managers.
    With `folders=False`, `path` must be one file.

        with Files("faces.zip/images") as files:
            first = files.read(files.names[0])
    """

    def __init__(self, path: str | os.PathLike[str], *, folders: bool = True) -> None:
        self.path = Path(path).expanduser().absolute()
        self.root = self.path.parent  # what `names` are relative to
        self.names = [self.path.name]
        self._zip: zipfile.ZipFile | None = None
        self._members: dict[str, zipfile.ZipInfo] = {}
        archive = enclosing_zip(self.path)
        if archive and (folders or archive != self.path):
            self._open_zip(archive)
        elif self.path.is_dir():
            self.root = self.path
            self.names = sorted(_walk(self.path, "", {self.path.resolve()})) if folders else []
        elif not self.path.exists():
            hint = near_matches(self.path.name, (file.name for file in self.root.glob("*")))
            raise InputError(f"{path} does not exist.{hint or ' Check the path.'}")
        if self.root == self.path and not folders:
            self.close()
            raise InputError(f"{path} is a folder. Give the path of a table.")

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
            check_size(size, self.root / name)
            if self._zip is None:
                return (self.root / name).read_bytes()
            with self._zip.open(self._members[name]) as member:
                return member.read(size + 1)  # never unpacks much more than the declared size
        except DAMAGED as error:
            raise InputError(f"{self.root / name} cannot be read: {error}.") from None

    def stamp(self, name: str) -> tuple[int, str]:
        """A file's size, and a text that changes when its content does."""
        if self._zip is not None:
            return self._members[name].file_size, str(self._members[name].CRC)
        status = (self.root / name).stat()
        return status.st_size, f"{status.st_mtime_ns}/{status.st_ctime_ns}"

    def _open_zip(self, archive: Path) -> None:
        try:
            opened = zipfile.ZipFile(archive)
        except DAMAGED as error:
            raise InputError(f"{archive} is not a readable zip ({error}). Copy or pack it again.") from None
        self._zip, members = opened, _checked_members(opened, archive)
        inner = self.path.relative_to(archive).as_posix()
        if inner in members:
            self._members = {self.path.name: members[inner]}
            return
        prefix = "" if self.path == archive else f"{inner}/"
        self._members = {
            name.removeprefix(prefix): members[name] for name in members if name.startswith(prefix)
        }
        self.root, self.names = self.path, sorted(self._members)
        if prefix and not self.names:
            top = ", ".join(sorted({name.split("/")[0] for name in members})[:8])
            hint = near_matches(inner, members)
            raise InputError(f"{archive} has no {inner!r}. Its top level holds: {top}.{hint}")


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
    from bs4 import UnicodeDammit  # slow to import

    name = info.filename.replace("\\", "/")
    if name.isascii() or info.flag_bits & 0x800:
        return name
    return str(UnicodeDammit(name.encode("cp437"), ["utf-8", "cp437"]).unicode_markup)
