"""Two hand-made requests, for what clients hide: how batches are stored, and where a log begins and ends."""

import socket
import struct
from typing import NamedTuple

from .waiting import DEADLINE_SECONDS

FETCH, LIST_OFFSETS = 1, 2
LATEST, EARLIEST = -1, -2
CODEC_OF_ATTRIBUTES = [None, "gzip", "snappy", "lz4", "zstd"]


class Batch(NamedTuple):
    codec: str | None
    size_bytes: int
    record_count: int
    producer_id: int


def connect(address):
    host, port = address.rsplit(":", 1)
    return socket.create_connection((host, int(port)))


def read_frame(stream):
    """The next frame without its length; empty at the end of the stream."""
    return stream.read(int.from_bytes(stream.read(4)))


def frame(payload):
    return len(payload).to_bytes(4) + payload


def first_partition_of(topic):
    """A list of one topic, up to the index of its one partition. Requests and responses both have it."""
    return struct.pack(f">ih{len(topic)}sii", 1, len(topic), topic.encode(), 1, 0)


def ask(address, api, version, topic, before, after):
    """Returns what the response holds for partition 0, after its error code."""
    header = struct.pack(">hhih", api, version, 0, -1)
    with connect(address) as connection, connection.makefile("rb") as stream:
        connection.settimeout(DEADLINE_SECONDS)
        connection.sendall(frame(header + before + first_partition_of(topic) + after))
        _, answer = read_frame(stream).split(first_partition_of(topic), 1)
    assert answer[:2] == b"\0\0", f"error {int.from_bytes(answer[:2])} for {topic}"
    return answer[2:]


def list_offset(address, topic, which):
    answer = ask(address, LIST_OFFSETS, 1, topic, struct.pack(">i", -1), struct.pack(">q", which))
    return struct.unpack(">qq", answer)[1]


def stored_batches(address, topic):
    """The batches of partition 0, which must be small enough for one fetch."""
    most = 1 << 24
    # Version 10 is the first that may carry zstd.
    before = struct.pack(">iiiibii", -1, 0, 0, most, 0, 0, -1)
    after = struct.pack(">iqqii", -1, list_offset(address, topic, EARLIEST), -1, most, 0)
    # Three offsets, an empty list of aborted transactions and the length come before the batches.
    data = ask(address, FETCH, 10, topic, before, after)[32:]
    batches = []
    while data:
        length, attributes, producer_id, record_count = struct.unpack_from(">8xi9xh20xq6xi", data)
        batches.append(Batch(CODEC_OF_ATTRIBUTES[attributes & 7], 12 + length, record_count, producer_id))
        data = data[12 + length :]
    return batches
