"""Builds a protobuf message from plain values, and says which value is wrong when that fails."""

import reprlib
from collections.abc import Mapping
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from pn_common.errors import InvalidInputError, nearest

_REFUSALS = (AttributeError, TypeError, ValueError, OverflowError)
_EXPECTED = {
    FieldDescriptor.TYPE_STRING: "text",
    FieldDescriptor.TYPE_DOUBLE: "a number",
    FieldDescriptor.TYPE_BOOL: "True or False",
    FieldDescriptor.TYPE_INT32: "a whole number that fits 32 bits",
    FieldDescriptor.TYPE_INT64: "a whole number that fits 64 bits",
    FieldDescriptor.TYPE_UINT64: "a whole number from 0 to 2**64 - 1",
}


def build[M: Message](kind: type[M], **fields: Any) -> M:
    """Protobuf converts all of the values in one call, which is fast, but names no field."""
    try:
        return kind(**fields)
    except _REFUSALS as error:
        raise InvalidInputError(_mistake(kind, fields) or str(error)) from None


def _mistake(kind: type[Message], fields: Mapping[str, Any], path: str = "") -> str | None:
    """The first value that protobuf refuses, in words."""
    known = kind.DESCRIPTOR.fields_by_name
    for name, value in fields.items():
        if name not in known:
            hint = nearest(str(name), known.keys())
            return f"{path}{name} is unknown; the nearest known key is {hint!r}"
        try:
            kind(**{name: value})
        except _REFUSALS:
            return _wrong_value(known[name], value, f"{path}{name}")
    return None


def _wrong_value(field: Any, value: Any, path: str) -> str | None:
    inner = field.message_type
    if inner is None:
        expected = _expected(field.name, field.type)
    elif inner.GetOptions().map_entry:
        expected = f"a dict from text to {_expected(field.name, inner.fields[1].type)}"
    else:
        for index, item in enumerate(value):
            if not isinstance(item, dict | GetMessageClass(inner)):
                return f"{path}[{index}] is {reprlib.repr(item)}; it must be a dict"
            if isinstance(item, dict) and (
                mistake := _mistake(GetMessageClass(inner), item, f"{path}[{index}].")
            ):
                return mistake
        return None
    return f"{path} is {reprlib.repr(value)}; it must be {expected}"


def _expected(name: str, field_type: int) -> str:
    if name.endswith("_micros"):
        return "whole micros as an int ($1.50 is 1_500_000)"
    return _EXPECTED.get(field_type, "of another type")
