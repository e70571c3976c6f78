"""Turns an image file into the input of an ImageNet classifier."""

from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

SAMPLE = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
"""It comes with Matplotlib, which cldnn installs."""


class UnreadableImageError(Exception):
    """The file is missing, damaged or not an image."""


def read_rgb(path: Path) -> Image.Image:
    """Reads an image as a viewer shows it: upright, 8-bit RGB, and white where it is transparent."""
    try:
        with Image.open(path) as stored:
            image = to_eight_bits(ImageOps.exif_transpose(stored)).convert("RGBA")
    except Image.UnidentifiedImageError as error:
        raise UnreadableImageError(f"cannot read {path}: not an image in a known format") from error
    except OSError as error:
        raise UnreadableImageError(f"cannot read {path}: {error.strerror or error}") from error
    except (Image.DecompressionBombError, SyntaxError, ValueError) as error:
        raise UnreadableImageError(f"cannot read {path}: {error}") from error
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def to_eight_bits(image: Image.Image) -> Image.Image:
    """Rescales 16-bit and floating-point greyscale, which Pillow's own conversion would clip."""
    if not image.mode.startswith(("I", "F")):
        return image
    white = 1.0 if image.mode == "F" else 65535.0
    brightness = np.clip(np.nan_to_num(np.asarray(image) / white), 0, 1)
    return Image.fromarray(np.rint(brightness * 255).astype(np.uint8))


@dataclass(frozen=True)
class Preprocessing:
    """Shrinks an image, keeps a central square of `size` pixels, and normalises each colour."""

    size: int
    crop_fraction: float
    resampling: Image.Resampling
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __call__(self, image: Image.Image) -> NDArray[np.float32]:
        """Returns a batch of one, of shape (1, 3, size, size)."""
        square = image.resize((self.size, self.size), self.resampling, box=self.central_square(image))
        pixels = (np.asarray(square) / 255 - self.mean) / self.std
        return np.ascontiguousarray(pixels.transpose(2, 0, 1)[np.newaxis], np.float32)

    def central_square(self, image: Image.Image) -> tuple[float, float, float, float]:
        """What resizing and then cropping would keep. Resizing only this is safe for very thin images."""
        short_side = int(self.size / self.crop_fraction)

        def span(length: int) -> tuple[float, float]:
            resized = short_side * length // min(image.size)
            start = (resized - self.size) // 2
            return start * length / resized, (start + self.size) * length / resized

        (left, right), (top, bottom) = span(image.width), span(image.height)
        return left, top, right, bottom
