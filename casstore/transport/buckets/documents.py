"""This reads the XML that buckets answer with. Whatever is amiss in it is `Transient`."""

from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree.ElementTree import Element, ParseError, fromstring

from ..failures import Transient


@contextmanager
def reading(data: bytes, root: str) -> Iterator[Element]:
    """Lend a document, without its namespaces. The block raises `ValueError` for a bad field."""
    try:
        document = fromstring(data)
        for element in document.iter():
            element.tag = element.tag.rpartition("}")[2]
        if document.tag != root:
            raise ValueError("it is another document")
        yield document
    except (ParseError, ValueError, LookupError, OverflowError):  # an encoding is looked up
        raise Transient("its reply was garbled") from None


def child(element: Element, tag: str) -> Element:
    if (found := element.find(tag)) is None:
        raise ValueError(f"it has no {tag}")
    return found


def text(element: Element, tag: str) -> str:
    if not (found := element.findtext(tag)):
        raise ValueError(f"it has no {tag}")
    return found


def number(digits: str) -> int:
    if not (digits.isascii() and digits.isdecimal()):
        raise ValueError("it is no number")
    return int(digits)
