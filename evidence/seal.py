"""A checksum at the end of a file, which reveals accidental damage anywhere in it."""

import hashlib

_MARK = b"\nbayeszoo sha256 "
SEAL_BYTES = len(_MARK) + 64


def _seal(content: bytes | memoryview) -> bytes:
    return _MARK + hashlib.sha256(content).hexdigest().encode()


def sealed(content: bytes) -> bytes:
    return content + _seal(content)


def is_sealed(stored: bytes) -> bool:
    return stored[-SEAL_BYTES:].startswith(_MARK)


def is_intact(stored: bytes) -> bool:
    return stored.endswith(_seal(memoryview(stored)[:-SEAL_BYTES]))
