"""Checking and reading the images that go with a prompt."""

import base64
import hashlib
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, Final, TypeAlias

from .image_formats import SIGNATURE_BYTES, format_of, webp_length

Image: TypeAlias = Path | bytes

_MAX_CHECKED_BYTES: Final = 64 * 1024 * 1024


class DamagedImageError(ValueError):
    """An image is not whole. Pi would give the model a line of text instead of that image."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is cut short or damaged")


def checked_images(images: Iterable[str | os.PathLike[str] | bytes]) -> tuple[Image, ...]:
    """Convert a task's `images` to paths and bytes. No file is read here."""
    if isinstance(images, str | bytes | os.PathLike):
        raise TypeError("images must be a list, also of one")
    checked = tuple(image if isinstance(image, bytes) else Path(image) for image in images)
    for image in checked:
        if isinstance(image, bytes):
            format_of(image, "an image")
    return checked


def name_of(image: Image) -> str:
    """Return the image's path, or the digest of its bytes."""
    return str(image) if isinstance(image, Path) else f"sha256:{hashlib.sha256(image).hexdigest()}"


def check_file(file: Path) -> None:
    """Check quickly that a file is a whole image. `read` checks more thoroughly.

    Of most files, only the two ends are read. This call may block.

    Raises:
        OSError: The file cannot be read.
        ValueError: The file is no image, or is damaged.
    """
    with _open(file) as stream:
        start = stream.read(SIGNATURE_BYTES)
        kind = format_of(start, str(file))
        size = stream.seek(0, os.SEEK_END)
        if kind.ending is None:
            is_whole = size >= webp_length(start)
        else:
            stream.seek(-len(kind.ending), os.SEEK_END)
            is_whole = stream.read() == kind.ending or size > _MAX_CHECKED_BYTES
            stream.seek(0)
            is_whole = is_whole or kind.is_whole(stream.read(size))
    if not is_whole:
        raise DamagedImageError(str(file))


def read(images: Iterable[Image], cwd: Path, max_bytes: int) -> list[bytes]:
    """Return the bytes of each image, once it has been checked in full. This call may block.

    Raises:
        OSError: A file cannot be read.
        ValueError: An image is of no known format, or all take over `max_bytes` in Base64.
        DamagedImageError: An image is not whole.
    """
    contents = []
    room = max_bytes
    for number, image in enumerate(images, 1):
        name = f"image {number}"
        if isinstance(image, Path):
            name = str(cwd / image)
            with _open(cwd / image) as stream:
                image = stream.read(room)
        kind = format_of(image, name)
        room -= 4 * math.ceil(len(image) / 3)
        if room <= 0:
            raise ValueError(f"the images take over max_line_bytes ({max_bytes:,}) in Base64")
        if not kind.is_whole(image):
            raise DamagedImageError(name)
        contents.append(image)
    return contents


def load(images: Iterable[Image], cwd: Path, max_bytes: int) -> list[tuple[str, str]]:
    """Read the images as `read` does, and return the media type and the Base64 of each."""
    return [
        (format_of(data, "an image").media_type, base64.b64encode(data).decode())
        for data in read(images, cwd, max_bytes)
    ]


def _open(file: Path) -> BinaryIO:
    if not file.is_file():
        raise FileNotFoundError(f"no such image: {file}")
    return file.open("rb")
