"""A deployment's checkpoints on disk."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

from streamlearn.errors import StreamlearnError
from streamlearn.state.checkpoint import Header, decode_header
from streamlearn.state.container import Pieces
from streamlearn.state.files import read_stored, replacing


class CheckpointFolder:
    """Files named `<name>-<partition>-<UTC time>.ckpt`. Other files in the folder are left alone."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._name = name

    def write(self, header: Header, pieces: Pieces) -> Path:
        """Raises OSError."""
        moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=header.created_ms)
        stamp = f"{moment:%Y%m%dT%H%M%S}.{header.created_ms % 1000:03d}Z"
        path = self._folder / f"{self._name}-{header.partition}-{stamp}.ckpt"
        self._folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.writelines(pieces)
        return path

    def prune(self, partition: int, keep: int, newest: Path) -> None:
        """Leave `newest` and the latest others, `keep` in all, and nothing half-written. Raises OSError."""
        others = [path for path in self.paths(partition) if path != newest]
        for path in others[: max(0, len(others) - keep + 1)] + self._matching(partition, r"\.", r"\.\w+\.partial"):
            path.unlink(missing_ok=True)

    def paths(self, partition: int) -> list[Path]:
        """Oldest first."""
        return self._matching(partition, "", "")

    def newest(self, partition: int) -> tuple[Path, Header] | None:
        """The latest checkpoint that is whole."""
        for path in reversed(self.paths(partition)):
            try:
                return path, decode_header(read_stored(path))
            except StreamlearnError:
                continue
        return None

    def _matching(self, partition: int, before: str, after: str) -> list[Path]:
        pattern = re.compile(rf"{before}{re.escape(self._name)}-{partition}-\d{{8}}T\d{{6}}\.\d{{3}}Z\.ckpt{after}")
        try:
            return sorted(path for path in self._folder.iterdir() if pattern.fullmatch(path.name))
        except OSError:
            return []
