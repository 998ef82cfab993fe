"""Taking messages apart and putting them together without parsing the auctions inside.

Parsing the largest legal message takes a tenth of a second, and cannot be interrupted.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message

from pn_common.errors import InvalidInputError
from pn_server.settings import MAX_BATCH
from preferencenet.v1 import auction_pb2 as pb

_Field = descriptor_pb2.FieldDescriptorProto


def message_type(name: str, fields: list[_Field], **nested: list[_Field]) -> Any:
    """A message type that reads these fields of another one, and passes over the rest."""
    inner = [descriptor_pb2.DescriptorProto(name=key, field=own) for key, own in nested.items()]
    message = descriptor_pb2.DescriptorProto(name=name, field=fields, nested_type=inner)
    file = descriptor_pb2.FileDescriptorProto(name=name, message_type=[message])
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())[name]


def _field(name: str, kind: Any, of: type[Message] = pb.RunAuctionRequest) -> _Field:
    number = of.DESCRIPTOR.fields_by_name[name].number
    return _Field(name=name, number=number, type=kind, label=_Field.LABEL_OPTIONAL)


# Both batch messages have one field, number 1. On the wire, a message in it is just bytes.
_Batch = message_type(
    "Batch", [_Field(name="items", number=1, type=_Field.TYPE_BYTES, label=_Field.LABEL_REPEATED)]
)
_Outline = message_type(
    "Outline",
    [
        _field("request_id", _Field.TYPE_BYTES),
        _field("mechanism", _Field.TYPE_BYTES),
        _field("mechanism_version", _Field.TYPE_BYTES),
        _field("seed", _Field.TYPE_UINT64),
        _field("regret_check", _Field.TYPE_INT32),
    ],
)
_Delivery = message_type("Delivery", [_field("goals", _Field.TYPE_BYTES, pb.GetDeliveryResponse)])
_Report = message_type("Report", [_field("mechanism", _Field.TYPE_BYTES, pb.ReportDeliveryRequest)])


def parse[M: Message](kind: type[M], message: bytes) -> M:
    try:
        return kind.FromString(message)
    except DecodeError:
        raise _invalid(kind) from None


def split_batch(message: bytes) -> list[bytes]:
    """The requests of a BatchRunAuctionsRequest, each still serialized."""
    try:
        items = _Batch.FromString(message).items
    except DecodeError:
        raise _invalid(pb.BatchRunAuctionsRequest) from None
    if len(items) > MAX_BATCH:
        raise InvalidInputError(f"{len(items)} auctions in one batch; the limit is {MAX_BATCH}")
    return list(items[:])


def join_batch(responses: list[bytes]) -> bytes:
    """A BatchRunAuctionsResponse of serialized responses. Several of these may be concatenated."""
    return bytes(_Batch(items=responses).SerializeToString())


def delivery_part(goal: bytes) -> bytes:
    """A GetDeliveryResponse of one serialized goal. Several of these may be concatenated."""
    return bytes(_Delivery(goals=goal).SerializeToString())


def outline(message: bytes) -> pb.RunAuctionRequest:
    """A request with only its id and the fields that decide where it runs."""
    return _parse_only(_Outline, pb.RunAuctionRequest, message)


def reported_mechanism(message: bytes) -> str:
    return _parse_only(_Report, pb.ReportDeliveryRequest, message).mechanism


def _parse_only[M: Message](fields: Any, kind: type[M], message: bytes) -> M:
    try:
        kept = fields.FromString(message)
    except DecodeError:
        raise _invalid(kind) from None
    kept.DiscardUnknownFields()
    return parse(kind, kept.SerializeToString())


def _invalid(kind: type[Message]) -> InvalidInputError:
    return InvalidInputError(f"the request is not a valid {kind.DESCRIPTOR.full_name}")
