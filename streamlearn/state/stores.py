"""Where checkpoints are kept: a folder on disk, or one in an object store that fsspec opens by its URL."""

import contextlib
import errno
import os
import re
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from streamlearn.errors import ConfigError, InputError, quoted
from streamlearn.state.container import MAGIC, Pieces

T = TypeVar("T")

# How long an object store may take to answer, and to move one checkpoint.
ANSWER_TIMEOUT_S = 15.0
TRANSFER_TIMEOUT_S = 900.0
MAX_FILE_BYTES = 64 * 2**30
# What a file name's 255 bytes leave.
_MAX_STEM_BYTES = 237
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")


def is_remote(location: str) -> bool:
    return bool(_SCHEME.match(location)) and not location.startswith("file://")


def open_store(folder: str) -> "_Disk | _ObjectStore":
    """Files by name, each of which appears whole or not at all. A folder that doesn't exist has none.

    A store's calls block. `read` raises InputError, and the others OSError with a `strerror`, but not for removing
    what is gone already. This doesn't connect yet, and raises ConfigError for a URL that no installed package opens.
    """
    return _ObjectStore(folder) if is_remote(folder) else _Disk(Path(folder.removeprefix("file://")))


def read_location(location: str) -> bytes:
    """The bytes of stored state at a path or a URL. Raises InputError or ConfigError."""
    folder, name = os.path.split(location)
    return open_store(folder if name else location).read(name)


class _Disk:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def location_of(self, name: str) -> str:
        return str(self._folder / name)

    def names(self, timeout_s: float | None = None) -> list[str]:
        try:
            return os.listdir(self._folder)
        except FileNotFoundError:
            return []

    def read(self, name: str) -> bytes:
        return read_stored(self._folder / name)

    def write(self, name: str, pieces: Pieces) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._folder / name) as file:
            file.writelines(pieces)

    def remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)


class _ObjectStore:
    def __init__(self, url: str) -> None:
        import fsspec

        self._url, scheme = url.rstrip("/"), url.partition(":")[0]
        try:
            fsspec.get_filesystem_class(scheme)
        except (ImportError, ValueError) as error:
            advice = "pip install 'streamlearn[s3]'" if scheme in ("s3", "s3a") else str(error)
            raise ConfigError(f"{quoted(url, 300)} can't be opened: {advice}") from None

    def location_of(self, name: str) -> str:
        return f"{self._url}/{name}"

    def names(self, timeout_s: float | None = None) -> list[str]:
        def paths_in(system: Any, path: str) -> list[str]:
            try:
                return list(system.ls(path, detail=False))
            except FileNotFoundError:
                # A folder appears with its first file, and a bucket doesn't.
                if (bucket := path.partition("/")[0]) and not system.exists(bucket):
                    raise
                return []

        return [path.rpartition("/")[2] for path in self._call("", timeout_s or ANSWER_TIMEOUT_S, paths_in)]

    def read(self, name: str) -> bytes:
        def look(system: Any, path: str) -> tuple[bytes, int]:
            size = system.size(path) or 0
            return system.cat_file(path, start=0, end=len(MAGIC)) if size else b"", size

        try:
            check_stored(self.location_of(name), *self._call(name, ANSWER_TIMEOUT_S, look))
            return bytes(self._call(name, TRANSFER_TIMEOUT_S, lambda system, path: system.cat_file(path)))
        except OSError as error:
            raise InputError(f"{self.location_of(name)} can't be read: {error.strerror}") from None

    def write(self, name: str, pieces: Pieces) -> None:
        self._call(name, TRANSFER_TIMEOUT_S, lambda system, path: system.pipe_file(path, b"".join(pieces)))

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call(name, ANSWER_TIMEOUT_S, lambda system, path: system.rm_file(path))

    def _call(self, name: str, timeout_s: float, work: Callable[[Any, str], T]) -> T:
        """On a thread that is left behind if it overruns: the stores' clients have no time-out in common."""
        import fsspec

        outcome = Future[T]()

        def run() -> None:
            try:
                outcome.set_result(work(*fsspec.url_to_fs(self.location_of(name), use_listings_cache=False)))
            except Exception as error:
                # Each store's client has errors of its own.
                is_absent = isinstance(error, FileNotFoundError)
                cause = "there is no such bucket or file" if is_absent else str(error)[:300] or type(error).__name__
                outcome.set_exception(OSError(errno.ENOENT if is_absent else errno.EIO, cause))

        threading.Thread(target=run, name="store", daemon=True).start()
        try:
            return outcome.result(timeout_s)
        except TimeoutError:
            raise OSError(errno.ETIMEDOUT, f"the store gave no answer in {timeout_s:g} s") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, flush to the device, and rename. Raises OSError, leaving `path` as it was."""
    stem = os.fsdecode(os.fsencode(path.name)[:_MAX_STEM_BYTES])
    partial = path.with_name(f".{stem}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    # Some file systems can't flush a folder. The file is whole either way.
    with contextlib.suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def read_stored(path: Path) -> bytes:
    """Read a file of state, refusing any other at its first bytes. Raises InputError."""
    try:
        with path.open("rb") as file:
            check_stored(str(path), file.peek(len(MAGIC)), os.fstat(file.fileno()).st_size)
            return file.read()
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}") from None


def check_stored(location: str, start: bytes, size: int) -> None:
    """Raise InputError unless a file of this size, with these first bytes, can be state."""
    if not MAGIC.startswith(start[: len(MAGIC)]):
        raise InputError(f"{location} is not a streamlearn checkpoint")
    if size > MAX_FILE_BYTES:
        raise InputError(f"{location} is larger than a checkpoint can be ({MAX_FILE_BYTES // 2**30} GiB)")
