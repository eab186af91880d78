"""Take dropped tensors out of a TF2 checkpoint's graph of objects.

Otherwise a program that has an optimizer would look for them, and fail.
"""

from tfgauge.checkpoints.encoding import read_fields, submessages, text_field
from tfgauge.shrink import protos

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
        return text_field(protos.content(field), _ATTRIBUTE_KEY) not in dropped
    if number in _REFERENCES:
        reference = dict(read_fields(protos.content(field)))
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
            for number, field in protos.split(each)
            if _stays(number, field, dropped, gone)
        ]
        fields.append(protos.bytes_field(_OBJECTS, b"".join(kept)))
    return b"".join(fields) + protos.without_fields(graph, [_OBJECTS])
