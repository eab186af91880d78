"""Copy some tensors of a V2 checkpoint to a new one of one shard.

Their bytes, checksums and slices stay as they are. checkpoints/bundle_index.py
describes the index.
"""

import itertools
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from tfgauge.base import files
from tfgauge.checkpoints import bundle_index
from tfgauge.checkpoints.bundle_index import (
    CRC32C,
    NUM_SHARDS,
    OFFSET,
    SHARD_ID,
    SIZE,
    SLICES,
)
from tfgauge.checkpoints.bundle_store import BundleStore
from tfgauge.checkpoints.encoding import read_fields, stored_crc_of
from tfgauge.checkpoints.file_kinds import TABLE_FOOTER_SIZE, TABLE_MAGIC
from tfgauge.checkpoints.structured_roles import OBJECT_GRAPH
from tfgauge.shrink import object_graph, protos
from tfgauge.shrink.protos import varint

SUFFIXES = (".data-00000-of-00001", ".index")  # the index makes it a checkpoint

_ENTRIES_IN_A_BLOCK = 2000
_FIXED_32 = 5  # the wire type of an entry's checksum

Entry = tuple[bytes, bytes]  # a key and its value


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", stored_crc_of(data))


def _write_block(file: BinaryIO, entries: list[Entry]) -> bytes:
    """Returns the block's offset and size, encoded. No key shares a prefix
    with the one before, so each entry is a restart point for a search."""
    records = [
        varint(0) + varint(len(key)) + varint(len(value)) + key + value
        for key, value in entries
    ]
    starts = [0, *itertools.accumulate(map(len, records[:-1]))]
    restarts = struct.pack(f"<{len(starts) + 1}I", *starts, len(starts))
    block = b"".join(records) + restarts
    place = varint(file.tell()) + varint(len(block))
    block += b"\0"  # it is not compressed
    file.write(block + _checksum(block))
    return place


def _write_table(file: BinaryIO, entries: list[Entry]) -> None:
    blocks = []
    for start in range(0, len(entries), _ENTRIES_IN_A_BLOCK):
        own = entries[start : start + _ENTRIES_IN_A_BLOCK]
        last_key, _ = own[-1]
        blocks.append((last_key, _write_block(file, own)))
    places = _write_block(file, []) + _write_block(file, blocks)
    room = TABLE_FOOTER_SIZE - len(TABLE_MAGIC)
    file.write(places.ljust(room, b"\0") + TABLE_MAGIC)


def _write_text(file: BinaryIO, entry: bytes, text: bytes) -> bytes:
    """Write a scalar string. Returns its entry, with the new size and
    checksum."""
    length = struct.pack("<I", len(text))
    data = varint(len(text)) + _checksum(length) + text
    file.write(data)
    checksum = _checksum(length + _checksum(length) + text)
    return (
        protos.without_fields(entry, [SIZE, CRC32C])
        + protos.number_field(SIZE, len(data))
        + varint(CRC32C << 3 | _FIXED_32)
        + checksum
    )


def _copy_data(
    source: BundleStore, dropped: set[str], file: BinaryIO
) -> Iterator[Entry]:
    """Yields the entry of each tensor or slice that it has written."""
    index = files.read(source.path + ".index")
    for key, entry in bundle_index.read_table(index):
        if not key:  # the header
            one_shard = protos.number_field(NUM_SHARDS, 1)
            yield key, one_shard + protos.without_fields(entry, [NUM_SHARDS])
            continue
        name = bundle_index.tensor_of(key)
        if name in dropped:
            continue
        message = dict(read_fields(entry))
        if SLICES in message:  # the slices' own entries have its data
            yield key, protos.without_fields(entry, [SHARD_ID, OFFSET])
            continue
        offset = protos.number_field(OFFSET, file.tell())
        if name == OBJECT_GRAPH and dropped:
            graph = object_graph.object_graph_without(
                source.text(name), dropped
            )
            entry = _write_text(file, entry, graph)
        else:
            _, part = bundle_index.parse_entry(message, len(source.shards))
            file.writelines(source.read_span(part, 0, part.size))
        yield key, protos.without_fields(entry, [SHARD_ID, OFFSET]) + offset


def write_bundle(source: BundleStore, dropped: set[str], prefix: str) -> None:
    data_path, index_path = (prefix + suffix for suffix in SUFFIXES)
    with open(data_path, "wb") as data:
        entries = list(_copy_data(source, dropped, data))
    with open(index_path, "wb") as index:
        _write_table(index, entries)


def stored_bytes(store: BundleStore, name: str) -> Iterable[bytes]:
    """A tensor's data in pieces, slice after slice."""
    for part in store.entries[name].parts:
        yield from store.read_span(part, 0, part.size)
