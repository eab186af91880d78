"""Write a checkpoint or a Keras file again, less some of its tensors."""

import itertools
import json
import os
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Container, Iterable, Iterator
from typing import Any, BinaryIO

import h5py

from tfgauge.base import files
from tfgauge.readers.checkpoints import archives, bundle
from tfgauge.readers.checkpoints.bundle import (
    CRC32C,
    NUM_SHARDS,
    OFFSET,
    SHARD_ID,
    SIZE,
    SLICES,
    BundleStore,
)
from tfgauge.readers.checkpoints.encoding import (
    read_fields,
    read_varint,
    stored_crc_of,
    submessages,
    text_field,
)
from tfgauge.readers.checkpoints.hdf5 import hdf5_files
from tfgauge.readers.checkpoints.roles import OBJECT_GRAPH
from tfgauge.readers.checkpoints.store import PIECE_BYTES, Store
from tfgauge.readers.file_kinds import TABLE_FOOTER_SIZE, TABLE_MAGIC

# Edit protocol buffers as bytes, so that fields that are not known stay.

_FIXED_SIZES = {1: 8, 5: 4}  # by wire type
_LENGTH_DELIMITED = 2


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def number_field(number: int, value: int) -> bytes:
    return varint(number << 3) + varint(value)


def bytes_field(number: int, value: bytes) -> bytes:
    return varint(number << 3 | _LENGTH_DELIMITED) + varint(len(value)) + value


def split(message: bytes) -> list[tuple[int, bytes]]:
    """Each field's number, and all its bytes."""
    fields = []
    position = 0
    while position < len(message):
        start = position
        tag, position = read_varint(message, position)
        if tag & 7 in _FIXED_SIZES:
            position += _FIXED_SIZES[tag & 7]
        else:
            value, position = read_varint(message, position)
            if tag & 7 == _LENGTH_DELIMITED:
                position += value
        fields.append((tag >> 3, message[start:position]))
    return fields


def without_fields(message: bytes, numbers: Container[int]) -> bytes:
    return b"".join(
        raw for number, raw in split(message) if number not in numbers
    )


def content(field: bytes) -> bytes:
    """The message or the string in one field."""
    ((_, value),) = read_fields(field)
    return value if isinstance(value, bytes) else b""


# Take dropped tensors out of a TF2 checkpoint's graph of objects.
#
# Otherwise a program that has an optimizer would look for them, and fail.

# The fields of a TrackableObjectGraph, of its objects, and of theirs.
_OBJECTS = 1
_CHILDREN = 1
_ATTRIBUTES = 2
_SLOTS = 3
_ATTRIBUTE_KEY = 3
# In a reference to a child or a slot, the field with that object's place.
_REFERENCES = {_CHILDREN: 1, _SLOTS: 3}


def _keys_of(saved_object: bytes) -> set[str]:
    attributes = submessages(saved_object, _ATTRIBUTES)
    return {text_field(attribute, _ATTRIBUTE_KEY) for attribute in attributes}


def _stays(
    number: int, field: bytes, dropped: set[str], gone: set[int]
) -> bool:
    if number == _ATTRIBUTES:
        return text_field(content(field), _ATTRIBUTE_KEY) not in dropped
    if number in _REFERENCES:
        reference = dict(read_fields(content(field)))
        return reference.get(_REFERENCES[number], 0) not in gone
    return True


def object_graph_without(graph: bytes, dropped: set[str]) -> bytes:
    """Objects go by their place, so one that is gone stays as an empty one."""
    objects = submessages(graph, _OBJECTS)
    # An iterator's tensor has the suffix _STATE, which its key here lacks.
    dropped = dropped | {
        key.removesuffix("_STATE") for key in dropped if "/ITERATOR" in key
    }
    gone = set()
    for place, each in enumerate(objects):
        keys = _keys_of(each)
        if keys and keys <= dropped and not submessages(each, _CHILDREN):
            gone.add(place)
    fields = []
    for each in objects:
        kept = [
            field
            for number, field in split(each)
            if _stays(number, field, dropped, gone)
        ]
        fields.append(bytes_field(_OBJECTS, b"".join(kept)))
    return b"".join(fields) + without_fields(graph, [_OBJECTS])


# Copy some tensors of a V2 checkpoint to a new one of one shard.
#
# Their bytes, checksums and slices stay as they are.
# checkpoints/bundle.py describes the index.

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
        without_fields(entry, [SIZE, CRC32C])
        + number_field(SIZE, len(data))
        + varint(CRC32C << 3 | _FIXED_32)
        + checksum
    )


def _copy_data(
    source: BundleStore, dropped: set[str], file: BinaryIO
) -> Iterator[Entry]:
    """Yields the entry of each tensor or slice that it has written."""
    index = files.read(source.path + ".index")
    for key, entry in bundle.read_table(index):
        if not key:  # the header
            one_shard = number_field(NUM_SHARDS, 1)
            yield key, one_shard + without_fields(entry, [NUM_SHARDS])
            continue
        name = bundle.tensor_of(key)
        if name in dropped:
            continue
        message = dict(read_fields(entry))
        if SLICES in message:  # the slices' own entries have its data
            yield key, without_fields(entry, [SHARD_ID, OFFSET])
            continue
        offset = number_field(OFFSET, file.tell())
        if name == OBJECT_GRAPH and dropped:
            graph = object_graph_without(source.text(name), dropped)
            entry = _write_text(file, entry, graph)
        else:
            _, part = bundle.parse_entry(message, len(source.shards))
            file.writelines(source.read_span(part, 0, part.size))
        yield key, without_fields(entry, [SHARD_ID, OFFSET]) + offset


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


# Copy a Keras file without some tensors, and as if it were not compiled.


def _groups_above(keys: set[str]) -> set[str]:
    groups = set()
    for key in keys:
        while "/" in key:
            key = key.rpartition("/")[0]
            groups.add(key)
    return groups


class _Copier:
    def __init__(self, store: Store, dropped: set[str]) -> None:
        self.dropped = dropped
        self.changed = _groups_above(dropped)
        self.emptied = self.changed - _groups_above(
            store.tensors.keys() - dropped
        )

    def _copy_attributes(self, source: Any, target: Any) -> None:
        for name, value in source.attrs.items():
            if name == "training_config" and self.dropped:
                continue
            if name == "weight_names" and source.name == "/optimizer_weights":
                continue  # it would list what is gone
            target.attrs.create(
                name, value, dtype=source.attrs.get_id(name).dtype
            )

    def copy(self, source: Any, target: Any) -> None:
        """HDF5 itself copies what is unchanged, in pieces."""
        self._copy_attributes(source, target)
        for name in source:
            path = f"{source.name}/{name}".lstrip("/")
            link = source.get(name, getlink=True)
            if path in self.dropped or path in self.emptied:
                continue
            if not isinstance(link, h5py.HardLink):
                target[name] = link
            elif path in self.changed or name in target:  # from another shard
                self.copy(source[name], target.require_group(name))
            else:
                source.copy(name, target)


def _write_hdf5(store: Store, dropped: set[str], file: BinaryIO) -> None:
    copier = _Copier(store, dropped)
    with h5py.File(file, "w") as target:
        for part in hdf5_files(store):
            copier.copy(part.file, target)


def uncompiled(config: bytes) -> bytes:
    """Keras would build the optimizer, and miss its variables."""

    def without_compiling(entry: dict[str, Any]) -> dict[str, Any]:
        if "class_name" in entry:
            entry.pop("compile_config", None)
        return entry

    return json.dumps(
        json.loads(config, object_hook=without_compiling)
    ).encode()


def _write_archive(
    store: Store, dropped: set[str], file: BinaryIO, scratch: str
) -> None:
    with (
        files.open_binary(store.path) as stream,
        zipfile.ZipFile(stream) as source,
        zipfile.ZipFile(file, "w") as target,
        tempfile.TemporaryFile(dir=scratch) as weights,
    ):
        _write_hdf5(store, dropped, weights)
        weights.seek(0)
        for member in source.infolist():
            name = member.filename
            own = zipfile.ZipInfo(name, member.date_time)
            own.compress_type = member.compress_type
            own.external_attr = member.external_attr
            if name == archives.CONFIG and dropped:
                target.writestr(own, uncompiled(source.read(name)))
                continue
            content = weights if name == archives.WEIGHTS else source.open(name)
            with target.open(own, "w", force_zip64=True) as written:
                shutil.copyfileobj(content, written, PIECE_BYTES)


def write_keras_file(
    store: Store, dropped: set[str], path: str, final_path: str
) -> None:
    """An archive's weights are put together on the disk of `final_path`."""
    with open(path, "w+b") as file:
        if store.format == "Keras archive":
            scratch = os.path.dirname(os.path.abspath(final_path))
            _write_archive(store, dropped, file, scratch)
        else:
            _write_hdf5(store, dropped, file)
