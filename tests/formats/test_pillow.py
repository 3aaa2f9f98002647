import io

import pytest
from hypothesis import strategies as st

import casstore

from .kit import for_all, library
from .strict import assert_same

Image = library("PIL.Image")


@st.composite
def images(draw):
    mode = draw(st.sampled_from(["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I", "I;16", "F"]))
    size = draw(st.tuples(st.integers(0, 9), st.integers(0, 2)))
    image = Image.frombytes(mode, size, draw(st.binary(min_size=72, max_size=72)))
    if mode == "P":
        image.putpalette(draw(st.binary(min_size=12, max_size=12)), draw(st.sampled_from(PALETTES)))
    image.info = draw(st.sampled_from([{}, {"dpi": (72.0, 72.0), "icc_profile": b"\0"}]))
    return image


PALETTES = ["RGB", "RGBA"]


@for_all(images(), examples=30)
def test_an_image_comes_back_the_same(trips, image):
    trips.check(image)


@for_all(images(), images())
def test_different_images_have_different_keys(trips, one, other):
    trips.check_keys(one, other)
    trips.check_keys(one, one.transpose(Image.Transpose.FLIP_LEFT_RIGHT))


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "TIFF", "BMP"])
def test_an_image_from_a_file_comes_back_as_a_plain_one(trips, format):
    Image.radial_gradient("L").convert("RGB").save(file := io.BytesIO(), format, dpi=(72, 72))
    wanted = Image.open(file).copy()
    wanted.format = format
    assert_same(trips.as_result(Image.open(file)), wanted)


def test_an_animation_is_refused_and_keyed_by_every_frame(trips):
    def animation(last):
        first, *rest = (Image.new("L", (2, 2), shade) for shade in (0, 9, last))
        first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=rest)
        return Image.open(file)

    with pytest.raises(casstore.InvalidInput, match="TiffImageFile"):
        trips.as_result(animation(1))
    trips.check_all_differ(animation(1), animation(2))
