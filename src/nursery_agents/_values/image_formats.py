"""Telling an image's format, and whether the image is whole, without decoding it.

Bytes after an image's end are allowed, since cameras and editors leave them.
"""

import re
import zlib
from collections.abc import Callable
from typing import Final, NamedTuple

SIGNATURE_BYTES: Final = 16
# In a JPEG's compressed data, 0xFF is followed by a zero or by a restart marker.
_JPEG_MARKER: Final = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")


class ImageFormat(NamedTuple):
    """An image format, with the means to recognise an image and to check that it is whole.

    Attributes:
        ending: The last bytes of a whole image. None if the image's start gives its length.
    """

    media_type: str
    signature: re.Pattern[bytes]
    ending: bytes | None
    is_whole: Callable[[bytes], bool]


def format_of(data: bytes, name: str) -> ImageFormat:
    """Return the format that `data` begins in, or raise a `ValueError` that says `name`."""
    for each in _FORMATS:
        if each.signature.match(data):
            return each
    raise ValueError(f"{name} is not a PNG, JPEG, GIF or WebP file")


def webp_length(start: bytes) -> int:
    """Return the length of a whole WebP file, as the file's first bytes declare it."""
    return 8 + int.from_bytes(start[4:8], "little")


def _is_whole_png(data: bytes) -> bool:
    view = memoryview(data)
    start = 8
    while True:
        end = start + 12 + int.from_bytes(data[start : start + 4])
        if end > len(data):
            return False
        kind = data[start + 4 : start + 8]
        if kind == b"IEND":
            return True
        is_critical = not kind[:1].islower()  # Decoders forgive damage to the other chunks.
        checksum = int.from_bytes(data[end - 4 : end])
        if is_critical and zlib.crc32(view[start + 4 : end - 4]) != checksum:
            return False
        start = end


def _is_whole_jpeg(data: bytes) -> bool:
    """Look for the end marker outside the segments, since a thumbnail has an end marker too."""
    start = 2
    while start < len(data):
        # A search holds the GIL, so each search covers a short stretch.
        stop = start + 65536
        marker = _JPEG_MARKER.search(data, start, stop + 1)
        if marker is None:
            start = stop
        elif marker[1] == b"\xd9":
            return True
        else:
            start = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
    return False


def _is_whole_gif(data: bytes) -> bool:
    def colour_table_bytes(flags: int) -> int:
        return 3 << (flags & 7) + 1 if flags & 0x80 else 0

    try:
        start = 13 + colour_table_bytes(data[10])
        while data[start] != ord(";"):
            is_frame = data[start] == ord(",")
            if is_frame:
                start += 11 + colour_table_bytes(data[start + 9])
            elif data[start] == ord("!"):
                start += 2
            else:
                return False
            while data[start]:
                start += 1 + data[start]
            start += 1
            if is_frame and start == len(data):  # Some programs write no trailer.
                break
    except IndexError:
        return False
    return True


def _is_whole_webp(data: bytes) -> bool:
    return len(data) >= webp_length(data)


_FORMATS: Final = (
    ImageFormat("image/png", re.compile(rb"\x89PNG\r\n\x1a\n"), b"IEND\xaeB`\x82", _is_whole_png),
    ImageFormat("image/jpeg", re.compile(rb"\xff\xd8\xff"), b"\xff\xd9", _is_whole_jpeg),
    ImageFormat("image/gif", re.compile(rb"GIF8[79]a"), b"\x00;", _is_whole_gif),
    ImageFormat("image/webp", re.compile(rb"RIFF....WEBP", re.DOTALL), None, _is_whole_webp),
)
