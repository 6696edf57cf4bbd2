"""The files that `evaluate` writes. They are checked before the run, and appear whole or not at all."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

from streamlearn.datafiles.parts import find_files
from streamlearn.errors import ConfigError, StreamlearnError
from streamlearn.state.stores import replacing

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True, kw_only=True)
class Outputs:
    predictions: Path | None
    save: Path | None
    plot: Path | None
    report: Path | None

    def check(self, data_paths: list[str], config: Path | None) -> None:
        """Raises ConfigError for an output that can't be written, or would replace a file of this run."""
        taken: dict[object, str] = {_identity(config): "the configuration"} if config else {}
        for file in (file for path in data_paths for file in find_files(path)):
            with suppress(OSError, ValueError):
                taken[_identity(sys.stdin.fileno() if file == "-" else Path(file))] = "the input file"
        for option, path in ((f"--{name}", path) for name, path in vars(self).items()):
            if path is None:
                continue
            if _identity(path) in taken:
                raise ConfigError(f"{option} {path} would overwrite {taken[_identity(path)]}")
            taken[_identity(path)] = f"the output of {option}"
            if fault := _fault_of(path, may_stream=option == "--predictions"):
                raise ConfigError(f"{option} {path} can't be written: {fault}")
        if self.plot and self.plot.suffix.lower() not in _PLOT_SUFFIXES:
            raise ConfigError(f"--plot {self.plot} must end in {', '.join(_PLOT_SUFFIXES)}")
        if self.plot and not find_spec("matplotlib"):
            raise ConfigError("--plot needs matplotlib: pip install 'streamlearn[plot]'")


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` if all goes well. A pipe or a device is written directly."""
    streams = path.exists() and not path.is_file()
    try:
        with path.open("wb") if streams else replacing(Path(os.path.realpath(path))) as file:
            yield file
    except OSError as error:
        raise StreamlearnError(f"{path} can't be written: {error.strerror}") from None


def _identity(file: Path | int) -> object:
    """Return what is equal for all names of one file, be they links or standard input."""
    try:
        status = os.stat(file)
    except OSError:
        return os.path.realpath(str(file))
    return status.st_dev, status.st_ino


def _fault_of(path: Path, *, may_stream: bool) -> str | None:
    if str(path) == "-":
        return "the report goes to standard output, so name a file"
    try:
        if path.is_dir():
            return "it is a folder"
        if path.exists() and not os.access(path, os.W_OK):
            return "permission denied"
        if path.exists() and not path.is_file():
            return None if may_stream else "it isn't a regular file"
        tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
    except FileNotFoundError:
        return "its folder doesn't exist"
    except OSError as error:
        return str(error.strerror).lower()
    return None
