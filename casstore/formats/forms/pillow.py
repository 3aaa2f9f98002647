"""PIL images, as their pixels. One that was opened from a file comes back as a plain `Image`."""

from typing import Any

from PIL import Image, ImageSequence
from PIL.TiffImagePlugin import IFDRational

from .form import Form

_LONGEST_EMPTY = 1 << 16  # pixels


def _split(image: Any) -> list[Any]:
    pixels = image.tobytes()  # which loads the image, and so its palette
    palette = image.palette and [image.palette.mode, image.getpalette(image.palette.mode)]
    return [image.mode, image.size, pixels, palette, image.info, image.format]


def _split_animation(image: Any) -> list[Any]:
    shown = image.tell()
    try:
        return [shown, [_split(frame.copy()) for frame in ImageSequence.Iterator(image)]]
    finally:
        image.seek(shown)


def _is_animation(image: Any) -> bool:
    return getattr(image, "n_frames", 1) > 1


def _join(
    mode: str, size: tuple[int, int], pixels: bytes, palette: Any, info: Any, format: str | None
) -> Any:
    # Check before any memory is taken. An image with no width still takes some for each row.
    if max(size[0] * size[1], max(size) - _LONGEST_EMPTY) > 8 * len(pixels):
        raise ValueError("the image has too few pixels")
    image = Image.frombytes(mode, size, pixels)
    if palette:
        image.putpalette(palette[1], palette[0])
    image.info, image.format = info, format
    return image


FORMS = [
    Form("animation", (Image.Image,), _split_animation, None, (), _is_animation, True),
    Form(
        "ratio",
        (IFDRational,),
        lambda each: [each.numerator, each.denominator],
        IFDRational,
        (int | float, int),
    ),
    Form(
        "image",
        (Image.Image,),
        _split,
        _join,
        (str, tuple[int, ...], bytes, list[str | list[int]] | None, dict, str | None),
        lambda image: type(image).__module__.startswith("PIL."),
        takes_subclasses=True,
    ),
]
