"""Read DER by the rules of Go's cryptobyte."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

BOOLEAN, INTEGER, BIT_STRING, OCTET_STRING, OID = 0x01, 0x02, 0x03, 0x04, 0x06
UTC_TIME, GENERALIZED_TIME, SEQUENCE, SET = 0x17, 0x18, 0x30, 0x31
NULL, FALSE = b"\x05\x00", b"\x01\x01\x00"
#: Add a field's number to these: `[2]` is `FIELD + 2`, or `NESTED + 2` if it holds other elements.
FIELD, NESTED = 0x80, 0xA0

_ZONE = rb"(Z|[+-](?!0000)\d\d[0-5]\d)"
_TIMES = {
    UTC_TIME: re.compile(rb"(\d{6})(\d{4}(?:\d\d)?)" + _ZONE),
    GENERALIZED_TIME: re.compile(rb"(\d{8})(\d{6})" + _ZONE),
}


class Malformed(ValueError):
    """Go cannot parse this. The message is a noun phrase, such as "a negative serial number"."""


class CutShort(Malformed):
    """An element is longer than what holds it."""


class Reader:
    """Takes elements off the front of some bytes. As in Go, what is left unread is no fault."""

    __slots__ = ("_at", "_data")

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        while self:
            yield self.tagged()

    def has(self, tag: int) -> bool:
        return self._at < len(self._data) and self._data[self._at] == tag

    def read(self, tag: int | None = None) -> bytes:
        """Return the contents of the next element, which must have `tag` if one is given."""
        data, start = self._data, self._at + 2
        try:
            found, length = data[start - 2], data[start - 1]
        except IndexError:
            raise CutShort("a missing field") from None
        if found != tag and (tag is not None or found & 0x1F == 0x1F):
            raise Malformed("a field of the wrong type")
        if length & 0x80:
            digits = data[start : start + length - 0x80]
            start, length = start + length - 0x80, int.from_bytes(digits)
            if start <= len(data) and (length < 0x80 or not digits[0]):
                raise Malformed("a length that is not DER")
        self._at = start + length
        if self._at > len(data):
            raise CutShort("a field that is cut short")
        return data[start : self._at]

    def element(self, tag: int | None = None) -> bytes:
        """Return the next element with its tag and length."""
        start = self._at
        self.read(tag)
        return self._data[start : self._at]

    def tagged(self) -> tuple[int, bytes]:
        """Return the tag and contents of the next element."""
        start, contents = self._at, self.read()
        return self._data[start], contents

    def rest(self) -> bytes:
        return self._data[self._at :]

    def enter(self, tag: int = SEQUENCE) -> "Reader":
        return Reader(self.read(tag))

    def each(self, tag: int = SEQUENCE) -> Iterator["Reader"]:
        while self:
            yield Reader(self.read(tag))

    def flag(self) -> bool:
        """Read a boolean that is false if left out. Unlike DER, Go lets that default be spelled out."""
        value = self.read() if self.has(BOOLEAN) else b"\x00"
        if value not in (b"\x00", b"\xff"):
            raise Malformed("a boolean that is not DER")
        return value == b"\xff"

    def integer(self, tag: int = INTEGER) -> int:
        digits = self.read(tag)
        if not digits or (len(digits) > 1 and (digits[0], digits[1] >> 7) in ((0, 0), (0xFF, 1))):
            raise Malformed("a number that is not DER")
        return int.from_bytes(digits, signed=True)

    def int64(self, tag: int = INTEGER) -> int:
        if not -(2**63) <= (value := self.integer(tag)) < 2**63:
            raise Malformed("a number that is too large")
        return value

    def bits(self) -> tuple[bytes, int]:
        """Return a bit string's bytes, and how many bits of the last are unused."""
        value = self.read(BIT_STRING)
        if not value or value[0] > 7 or value[-1] & ((1 << value[0]) - 1) or (value[0] and not value[1:]):
            raise Malformed("a bit string that is not DER")
        return value[1:], value[0]

    def aligned_bits(self) -> bytes:
        value, unused = self.bits()
        return (int.from_bytes(value) >> unused).to_bytes(len(value)) if unused else value

    def oid(self) -> str:
        return _dotted(self.read(OID))

    def algorithm(self) -> tuple[str, bytes]:
        """Read an AlgorithmIdentifier: its object identifier, and the element of its parameters if any."""
        fields = self.enter()
        return fields.oid(), fields.element() if fields else b""

    def time(self) -> datetime:
        tag = UTC_TIME if self.has(UTC_TIME) else GENERALIZED_TIME
        if match := _TIMES[tag].fullmatch(self.read(tag)):
            century = b"" if tag == GENERALIZED_TIME else b"20" if match[1] < b"50" else b"19"
            text = b"%b%bT%b%b" % (century, *match.groups())
            with suppress(ValueError, OverflowError):
                return datetime.fromisoformat(text.decode()).astimezone(UTC)
        raise Malformed("a date that is not valid")


def _dotted(encoded: bytes) -> str:
    arcs, arc = [], 0
    for byte in encoded:
        if arc >= 2**24 or (arc == 0 and byte == 0x80):
            raise Malformed("an object identifier with a number that is padded, or over 31 bits")
        arc = arc << 7 | byte & 0x7F
        if byte < 0x80:
            arcs.append(arc)
            arc = 0
    if arc or not arcs:
        raise Malformed("an object identifier that is cut short")
    first = min(arcs[0] // 40, 2)
    return ".".join(map(str, (first, arcs[0] - 40 * first, *arcs[1:])))
