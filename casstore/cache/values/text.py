"""The pieces that a value's canonical text is put together from."""

from collections.abc import Mapping
from json.encoder import encode_basestring_ascii as quote

from ...model.ids import object_id


def digest(text: str) -> str:
    return "#" + object_id(text.encode(errors="surrogatepass"))[:32]


def tag(name: str, *parts: str) -> str:
    return f'{{"${name}":[{",".join(parts)}]}}'


def record(fields: Mapping[str, str]) -> str:
    """Join texts as a canonical dict. No name may start with `$`."""
    return (
        "{"
        + ",".join(
            f"{name}:{text}"
            for name, text in sorted(zip(map(quote, fields), fields.values(), strict=True))
        )
        + "}"
    )


def hashed(text: str) -> str:
    """Return the text that stands in for one that is too long, or too private, to store."""
    return tag("hash", quote(digest(text)))
