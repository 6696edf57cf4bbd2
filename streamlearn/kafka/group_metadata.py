"""Who makes a commit: the group's member, by which the broker fences it, and the writer that its offsets name."""

import struct
import zlib
from typing import NamedTuple

import msgspec

from streamlearn.kafka.reader import Committed

# After these come the group's and the member's id, each ended by a zero, and whether there is no instance id.
_HEAD = struct.Struct("=7si")
_VERSION = b"CGMDv2:"


class GroupMetadata(NamedTuple):
    """The client gives it only as bytes."""

    group: str
    member: str
    # Under KIP-848 the member's epoch. It is negative outside the group, and the broker may then check nothing.
    generation: int

    @classmethod
    def decode(cls, data: object) -> "GroupMetadata":
        assert isinstance(data, bytes)
        version, generation = _HEAD.unpack_from(data)
        assert version == _VERSION, "this version of confluent-kafka isn't supported"
        group, member, _ = data[_HEAD.size :].split(b"\0", 2)
        return cls(group.decode(), member.decode(), generation)

    def encode(self) -> bytes:
        return _HEAD.pack(_VERSION, self.generation) + f"{self.group}\0{self.member}\0\1".encode()


class Writer(msgspec.Struct, frozen=True, array_like=True):
    # Its transactional id, after the deployment's name and a dash.
    producer: str
    # The `member_digest` of its id in the group.
    member: int


class _Signed(msgspec.Struct):
    writer: Writer


def member_digest(member_id: str) -> int:
    return zlib.crc32(member_id.encode())


def signed(mark: str, writer: Writer) -> str:
    return msgspec.json.encode(msgspec.json.decode(mark) | {"writer": writer}).decode()


def writer_of(committed: Committed | None) -> Writer | None:
    try:
        return msgspec.json.decode(committed.metadata, type=_Signed).writer if committed else None
    except msgspec.DecodeError:
        return None
