"""Reading the body of a request. Whatever does not fit is refused as MALFORMED."""

import struct
from typing import NamedTuple

from runtime.service.protocol import Error, Refusal, Want

_U32, _TWO_U32 = struct.Struct("<I"), struct.Struct("<2I")
_CALL = struct.Struct("<d2I4H")  # time, readings, inputs, stream, wants, length of the name, and 0
_ALL_WANTS = sum(Want)


class Call(NamedTuple):
    task: str
    readings: list[float]
    inputs: list[float] | None
    time: float | None  # seconds; None for a snapshot
    stream: int
    wants: int  # the sum of some Want


def index(body: bytes) -> int:
    if len(body) != _U32.size:
        raise Refusal(Error.MALFORMED, f"This request takes one number in 4 bytes, got {len(body)} bytes.")
    return _U32.unpack(body)[0]


def reconstruction(body: bytes) -> Call:
    count = int.from_bytes(body[:4], "little")
    if len(body) < 4 + 8 * count:
        raise Refusal(Error.MALFORMED, f"A body of {len(body)} bytes cannot hold a count and {count} readings.")
    return Call(_name(body[4 + 8 * count :]), list(struct.unpack_from(f"<{count}d", body, 4)), None, None, 0, 0)


def calls(body: bytes) -> list[Call]:
    found: list[Call] = []
    start = 0
    while start < len(body) or not found:
        if len(body) < (numbers := start + _CALL.size):
            raise Refusal(Error.MALFORMED, f"The body ends inside the first {_CALL.size} bytes of a call.")
        time, readings, inputs, stream, wants, letters, zero = _CALL.unpack_from(body, start)
        name = numbers + 8 * (readings + inputs)
        if len(body) < (start := name + letters) or wants > _ALL_WANTS or zero:
            raise Refusal(Error.MALFORMED, "A call is longer than the body, or wants what there is not.")
        values = list(struct.unpack_from(f"<{readings + inputs}d", body, numbers))  # quicker than through numpy
        given, time = values[readings:] if inputs else None, time if time == time else None
        found.append(Call(_name(body[name:start]), values[:readings], given, time, stream, wants))
    return found


def sensor(body: bytes) -> tuple[str, str | None]:
    """The sensor's name, and the task's if there is one."""
    name, _, task = _name(body).partition("\0")
    return name, task or None


def numbered(body: bytes, item_bytes: int) -> tuple[int, bytes, str]:
    """The body of STREAM and FORECAST: a number, a counted run of items, and a name."""
    if len(body) >= _TWO_U32.size:
        number, count = _TWO_U32.unpack_from(body)
        if len(body) >= (end := _TWO_U32.size + count * item_bytes):
            return number, body[_TWO_U32.size : end], _name(body[end:])
    raise Refusal(
        Error.MALFORMED, f"A body of {len(body)} bytes cannot hold two numbers and the state that they count."
    )


def _name(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise Refusal(Error.MALFORMED, "A name in the request is not UTF-8.") from error
