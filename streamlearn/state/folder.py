"""A deployment's checkpoint files: their names, and which of them are kept."""

import contextlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from streamlearn.errors import StreamlearnError
from streamlearn.state.checkpoint import Header, decode_header
from streamlearn.state.container import Pieces
from streamlearn.state.stores import open_store

_EPOCH = datetime.fromtimestamp(0, UTC)
_FILE_NAME = re.compile(r"(.+)-(0|[1-9]\d*)-(\d{8}T\d{6}\.\d{3}Z)\.ckpt", re.ASCII)
_HOUR_MS, _DAY_MS = 3_600_000, 86_400_000
# One worker's shards are written together, a few milliseconds apart.
_TOGETHER_MS = 250


class CheckpointFile(NamedTuple):
    """What a file's name says. They sort by age."""

    created_ms: int
    partition: int
    deployment: str
    name: str

    @classmethod
    def named(cls, name: str) -> "CheckpointFile | None":
        with contextlib.suppress(ValueError):
            if found := _FILE_NAME.fullmatch(name):
                created_ms = (datetime.fromisoformat(found[3]) - _EPOCH) // timedelta(milliseconds=1)
                return cls(created_ms, int(found[2]), found[1], name)
        return None


class Retention(NamedTuple):
    """The newest `keep` files stay. Within `history_s`, so does the first of each day, and for a day of each hour."""

    keep: int
    history_s: float | None = None
    # The moment that `model.start_from` goes back to, whose file stays too.
    pinned_ms: int | None = None
    interval_s: float = 0.0

    def history_of(self, files: list[CheckpointFile], now_ms: int) -> set[CheckpointFile]:
        """Those of one shard's files, oldest first, that stay although newer ones come."""
        kept, history_ms = set[CheckpointFile](), (self.history_s or 0) * 1000
        for period_ms, span_ms in (
            (_HOUR_MS, min(_DAY_MS, history_ms)),
            (_DAY_MS, history_ms * (history_ms > _DAY_MS)),
        ):
            firsts = {file.created_ms // period_ms: file for file in reversed(files)}
            # A period's first file stays until all of the period is out of the span, or none would reach back so far.
            kept |= {file for at, file in firsts.items() if span_ms and (at + 1) * period_ms > now_ms - span_ms}
        if self.pinned_ms is not None and (pinned := as_of(files, self.pinned_ms, self.interval_s)):
            kept.add(pinned)
        return kept


def as_of(files: list[CheckpointFile], moment_ms: int, interval_s: float) -> CheckpointFile | None:
    """Of one shard's files the one that goes with another shard's of this moment.

    That is the last up to then. But in a thinned-out history, the first of the same hour may be a little later.
    """
    near = [file for file in files if abs(file.created_ms - moment_ms) <= _TOGETHER_MS]
    if near:
        return min(near, key=lambda file: abs(file.created_ms - moment_ms))
    round_ms = 1500 * interval_s
    earlier = max((file for file in files if file.created_ms < moment_ms), default=None)
    later = min((file for file in files if moment_ms < file.created_ms <= moment_ms + round_ms), default=None)
    return earlier if earlier and moment_ms - earlier.created_ms <= max(round_ms, _HOUR_MS / 2) else later or earlier


class CheckpointFolder:
    """Files named `<name>-<partition>-<UTC time>.ckpt`. Other files are left alone. Calls block, and raise OSError."""

    def __init__(self, location: str, name: str) -> None:
        """`location` is a path or a URL. Raises ConfigError."""
        self.store = open_store(location)
        self._name = name

    def write(self, header: Header, pieces: Pieces) -> str:
        """Gives the file's name."""
        moment = _EPOCH + timedelta(milliseconds=header.created_ms)
        name = f"{self._name}-{header.partition}-{moment:%Y%m%dT%H%M%S}.{header.created_ms % 1000:03d}Z.ckpt"
        self.store.write(name, pieces)
        return name

    def prune(self, newest: str, retention: Retention) -> None:
        """Remove the files of `newest`'s shard that aren't retained, and those that are half-written."""
        written, names = CheckpointFile.named(newest), self.store.names()
        assert written
        files = self._of(written.partition, names)
        others = [file for file in files if file != written]
        spare = set(others[: max(0, len(others) - retention.keep + 1)]) - retention.history_of(
            files, written.created_ms
        )
        partial = (re.fullmatch(r"\.(.+)\.\w+\.partial", name) for name in names)
        stubs = [found[0] for found in partial if found and self._of(written.partition, [found[1]])]
        for name in [*(file.name for file in sorted(spare)), *stubs]:
            self.store.remove(name)

    def files(self, timeout_s: float | None = None) -> dict[int, list[CheckpointFile]]:
        """By shard, oldest first."""
        found: dict[int, list[CheckpointFile]] = {}
        for file in sorted(self._ours(self.store.names(timeout_s))):
            found.setdefault(file.partition, []).append(file)
        return found

    def newest_whole(self, files: list[CheckpointFile]) -> tuple[str, Header] | None:
        """The location and the header of the last of these that can be read."""
        for file in reversed(files):
            with contextlib.suppress(StreamlearnError):
                return self.store.location_of(file.name), decode_header(self.store.read(file.name))
        return None

    def _of(self, partition: int, names: list[str]) -> list[CheckpointFile]:
        return sorted(file for file in self._ours(names) if file.partition == partition)

    def _ours(self, names: list[str]) -> Iterator[CheckpointFile]:
        return (file for file in map(CheckpointFile.named, names) if file and file.deployment == self._name)
