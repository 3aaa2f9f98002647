"""PIL images, as their pixels. One that was opened from a file comes back as a plain `Image`."""

from typing import Any

from PIL import Image, ImageSequence
from PIL.PngImagePlugin import iTXt
from PIL.TiffImagePlugin import IFDRational, ImageFileDirectory_v1, ImageFileDirectory_v2

from .form import Form

_DIRECTORIES = 0x8769, 0x8825  # Exif's and GPS's
_LONGEST_EMPTY = 1 << 16  # pixels


def _split(image: Any) -> list[Any]:
    pixels = image.tobytes()  # which loads the image, and so its palette
    palette = image.palette and [image.palette.mode, image.getpalette(image.palette.mode)]
    parts = [image.mode, image.size, pixels, palette, image.info, image.format]
    if (tags := getattr(image, "tag_v2", None)) is None:
        return parts
    exif = image.getexif()
    inner = {each: dict(exif.get_ifd(each)) for each in _DIRECTORIES if each in exif}
    rows = [[each, tags.tagtype[each], tags[each]] for each in sorted(tags)]
    return [*parts, tags.prefix, rows, dict(sorted(exif.items())), inner]


def _tag(image: Any, order: bytes, rows: list[Any], exif: dict[int, Any], inner: Any) -> None:
    """Give an image what Pillow keeps of a TIFF's tags."""
    image.tag_v2 = ImageFileDirectory_v2(prefix=order)
    for tag, kind, value in rows:
        image.tag_v2.tagtype[tag], image.tag_v2._tags_v2[tag] = kind, value
    image.tag = ImageFileDirectory_v1(prefix=order)
    image.tag.tagtype = image.tag_v2.tagtype
    image.tag._tags_v1 = {
        tag: each if isinstance(each, tuple | bytes) else (each,) for tag, _, each in rows
    }
    image._exif = Image.Exif()
    image._exif._data, image._exif._ifds, image._exif._loaded = exif, inner, True


def _split_animation(image: Any) -> list[Any]:
    shown = image.tell()
    try:
        return [shown, [_split(frame.copy()) for frame in ImageSequence.Iterator(image)]]
    finally:
        image.seek(shown)


def _is_animation(image: Any) -> bool:
    return getattr(image, "n_frames", 1) > 1


def _join(
    mode: str,
    size: tuple[int, int],
    pixels: bytes,
    palette: Any,
    info: Any,
    format: str | None,
    *tags: Any,
) -> Any:
    # Check before any memory is taken. An image with no width still takes some for each row.
    if max(size[0] * size[1], max(size) - _LONGEST_EMPTY) > 8 * len(pixels):
        raise ValueError("the image has too few pixels")
    image = Image.frombytes(mode, size, pixels)
    if palette:
        image.putpalette(palette[1], palette[0])
    image.info, image.format = info, format
    if tags:
        _tag(image, *tags)
    return image


FORMS = [
    Form("animation", (Image.Image,), _split_animation, None, (), _is_animation, True),
    Form(
        "text",
        (iTXt,),
        lambda each: [str(each), each.lang, each.tkey],
        iTXt,
        (str, str | bytes | None, str | bytes | None),
    ),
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
        (
            *(str, tuple[int, ...], bytes, list[str | list[int]] | None, dict, str | None),
            *(bytes, list[list], dict, dict[object, dict]),  # type: ignore[type-arg]
        ),
        lambda image: type(image).__module__.startswith("PIL."),
        takes_subclasses=True,
    ),
]
