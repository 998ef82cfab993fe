"""Reading a request's candidates as columns, which is most of what a ranked auction costs.

Every attribute is kept, used or not, so that a later version can learn it from the log.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

from pn_common.errors import InvalidInputError
from pn_core.records import MAX_ATTRIBUTES, MAX_ID_LENGTH, Candidates
from pn_server.api.framing import message_type
from preferencenet.v1 import auction_pb2 as pb

_MOST_KNOWN_VALUES = 2048

# Protobuf merges the occurrences of a message field that is not repeated, and joins their repeated
# fields. So read as this type, all the candidates are one message with a column for each field.
_Merged = message_type(
    "Merged",
    [
        Field(
            name="columns",
            number=pb.RunAuctionRequest.CANDIDATES_FIELD_NUMBER,
            type_name=".Merged.Columns",
            type=Field.TYPE_MESSAGE,
        )
    ],
    Columns=[
        Field(
            name=each.name,
            number=each.number,
            type=Field.TYPE_BYTES if each.message_type else Field.Type.ValueType(each.type),
            label=Field.LABEL_REPEATED,
        )
        for each in pb.Candidate.DESCRIPTOR.fields
    ],
)


class _Values(dict[bytes, str]):
    """One key's values, by the serialized attribute. The same few come in every request."""

    def __init__(self, key: str) -> None:
        self._key = key

    def __missing__(self, serialized: bytes) -> str:
        entry = pb.Candidate.AttributesEntry.FromString(serialized)
        if entry.key != self._key:
            raise KeyError(entry.key)
        if len(self) >= _MOST_KNOWN_VALUES:
            self.clear()
        if len(serialized) <= MAX_ID_LENGTH:
            self[serialized] = entry.value
        return entry.value


_values_of = lru_cache(MAX_ATTRIBUTES)(_Values)


def read_candidates(message: pb.RunAuctionRequest) -> Candidates:
    return _all_at_once(message) or _one_by_one(message.candidates[:])


def _all_at_once(message: pb.RunAuctionRequest) -> Candidates | None:
    """The faster way, but only where every candidate has the same fields and attribute keys."""
    count = len(message.candidates)
    # Written out again, a candidate has each field at most once, so a full column lines up.
    message.DiscardUnknownFields()
    columns = _Merged.FromString(message.SerializeToString()).columns
    optional = columns.quality[:], columns.ad_id[:], columns.floor_micros[:]
    ids, bids, entries = columns.bidder_id[:], columns.bid_micros[:], columns.attributes
    width = len(entries) // count
    if (
        not len(ids) == len(bids) == count
        or any(len(each) not in (0, count) for each in optional)
        or len(entries) != width * count
        or width > MAX_ATTRIBUTES
    ):
        return None
    attributes, serialized = {}, entries[:]
    for place in range(width):
        key = pb.Candidate.AttributesEntry.FromString(serialized[place]).key
        if len(key) > MAX_ID_LENGTH:
            return None
        try:
            attributes[key] = [*map(_values_of(key).__getitem__, serialized[place::width])]
        except KeyError:
            return None
    qualities, ad_ids, floors = optional
    return Candidates(ids, bids, qualities, attributes, ad_ids, floors)


def _one_by_one(given: Sequence[pb.Candidate]) -> Candidates:
    maps = [each.attributes for each in given]
    attributes: dict[str, list[str]] = {}
    keys = set(islice(next(filter(None, maps), ()), MAX_ATTRIBUTES + 1))
    while keys:
        if len(attributes) + len(keys) > MAX_ATTRIBUTES or max(map(len, keys)) > MAX_ID_LENGTH:
            raise InvalidInputError(
                f"the candidates have more than {MAX_ATTRIBUTES} different attribute keys, or one "
                f"of over {MAX_ID_LENGTH} characters"
            )
        for key in sorted(keys):
            attributes[key] = [each[key] for each in maps]
        keys = set()
        # Reading a key adds it to a map that lacks it, so only other keys make a map longer.
        if sum(map(len, maps)) > len(maps) * len(attributes):
            keys = {key for each in maps for key in each} - attributes.keys()
    ad_ids, floors = [each.ad_id for each in given], [each.floor_micros for each in given]
    return Candidates(
        [each.bidder_id for each in given],
        [each.bid_micros for each in given],
        [each.quality or (0.0 if each.HasField("quality") else 1.0) for each in given],
        attributes,
        ad_ids if any(ad_ids) else [],
        floors if any(floors) else [],
    )
