"""Read inspected images with their recorded rendering, and reject files that have changed."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from PIL.Image import Image

from gbd_bench.core.errors import GbdError
from gbd_bench.io.images.reader import DEFAULT_RENDERING, LEGACY_RENDERING, read_image, read_image_bytes
from gbd_bench.io.images.samples import UnreadableImageError


class ImageSource(NamedTuple):
    """Everything that determines an image's pixels. It is picklable, for worker processes."""

    file: str
    sha256: str
    rendering: str = DEFAULT_RENDERING

    @property
    def cache_key(self) -> str:
        """A SHA-256 hex digest that changes whenever the rendered image does."""
        if self.rendering in (DEFAULT_RENDERING, LEGACY_RENDERING):
            return self.sha256
        return hashlib.sha256(f"{self.sha256}{self.rendering}".encode()).hexdigest()

    def read_bytes(self) -> bytes:
        """Return the file's content. Raise if it no longer matches `sha256`."""
        try:
            data = read_image_bytes(self.file)
        except UnreadableImageError as error:
            raise GbdError(f"Cannot read {self.file}: {error}. Restore it, or prepare again.") from None
        if hashlib.sha256(data).hexdigest() != self.sha256:
            raise GbdError(f"{self.file} has changed since it was checked. Restore it, or prepare again.")
        return data

    def read(self, min_size: int | None = None) -> Image:
        """Decode the image. `min_size` allows a faster, reduced decode whose width and height are at least that."""
        return read_image(self.read_bytes(), self.rendering, min_size)


@dataclass(frozen=True)
class ImageReader:
    """A callable that returns images by row index."""

    files: Sequence[str]
    hashes: Sequence[str]
    renderings: Sequence[str]

    def __call__(self, row: int, min_size: int | None = None) -> Image:
        return ImageSource(self.files[row], self.hashes[row], self.renderings[row]).read(min_size)

    def get_sources(self) -> list[ImageSource]:
        return list(map(ImageSource, self.files, self.hashes, self.renderings, strict=True))

    @property
    def cache_keys(self) -> list[str]:
        return [source.cache_key for source in self.get_sources()]
