"""The images in a prompt."""

import base64
import hashlib
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Final, TypeAlias

Image: TypeAlias = Path | bytes

_FORMATS: Final = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


def checked_images(images: Iterable[str | os.PathLike[str] | bytes]) -> tuple[Image, ...]:
    if isinstance(images, str | bytes | os.PathLike):
        raise TypeError("images must be a list, also of one")
    checked = tuple(image if isinstance(image, bytes) else Path(image) for image in images)
    for image in checked:
        if isinstance(image, bytes):
            _media_type(image, "an image")
    return checked


def name_of(image: Image) -> str:
    return str(image) if isinstance(image, Path) else f"sha256:{hashlib.sha256(image).hexdigest()}"


def check_file(file: Path) -> None:
    """This may block. Raises `OSError` or `ValueError`."""
    if not file.is_file():
        raise FileNotFoundError(f"no such image: {file}")
    with file.open("rb") as stream:
        _media_type(stream.read(16), str(file))


def read(images: Iterable[Image], cwd: Path, max_bytes: int) -> list[bytes]:
    """This may block. Raises `OSError` or `ValueError`."""
    contents, room = [], max_bytes
    for image in images:
        if isinstance(image, Path):
            check_file(cwd / image)
            with (cwd / image).open("rb") as stream:
                image = stream.read(room)
        if (room := room - 4 * math.ceil(len(image) / 3)) <= 0:
            raise ValueError(f"the images take over max_line_bytes ({max_bytes:,}) in Base64")
        contents.append(image)
    return contents


def load(images: Iterable[Image], cwd: Path, max_bytes: int) -> list[tuple[str, str]]:
    """`read`, as the media type and Base64 of each."""
    contents = read(images, cwd, max_bytes)
    return [(_media_type(data, "an image"), base64.b64encode(data).decode()) for data in contents]


def _media_type(data: bytes, name: str) -> str:
    for media_type, signature in _FORMATS.items():
        if signature.match(data):
            return media_type
    raise ValueError(f"{name} is not a PNG, JPEG, GIF or WebP file")
