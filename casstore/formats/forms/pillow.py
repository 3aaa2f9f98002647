"""PIL images, as their pixels. One that was opened from a file comes back as a plain `Image`."""

from typing import Any

from PIL import Image

from ...errors import InvalidInput
from .form import Form


def _split(image: Any) -> list[Any]:
    if getattr(image, "n_frames", 1) > 1:
        raise InvalidInput("it has several frames", advice="use a list of their copy()")
    pixels = image.tobytes()  # which loads the image, and so its palette
    palette = image.palette and [image.palette.mode, image.getpalette(image.palette.mode)]
    return [image.mode, image.size, pixels, palette, image.info, image.format]


def _join(
    mode: str, size: tuple[int, int], pixels: bytes, palette: Any, info: Any, format: str | None
) -> Any:
    if size[0] * size[1] > 8 * len(pixels):  # before any memory is taken for it
        raise ValueError("the image has too few pixels")
    image = Image.frombytes(mode, size, pixels)
    if palette:
        image.putpalette(palette[1], palette[0])
    image.info, image.format = info, format
    return image


FORMS = [
    Form(
        "image",
        (Image.Image,),
        _split,
        _join,
        lambda image: type(image).__module__.startswith("PIL."),
        takes_subclasses=True,
    )
]
