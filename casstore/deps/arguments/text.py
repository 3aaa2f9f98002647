"""The pieces that a value's canonical text is put together from."""

from collections.abc import Mapping
from json.encoder import encode_basestring_ascii as quote

from ...model.calls import ORDER
from ...model.canonical import encode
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


def note_order(fields: dict[str, str], loose: list[str]) -> None:
    """Add the field that lists the others, if those in `loose` are not in a record's order."""
    loose = [name for name in loose if name in fields]
    if ORDER in fields:  # an attribute has taken the name
        fields[ORDER] = hashed(fields[ORDER] + encode(loose))
    elif loose != sorted(loose, key=quote):
        given, moving = iter(loose), set(loose)
        names = sorted(fields, key=quote)
        fields[ORDER] = encode([next(given) if name in moving else name for name in names])


def hashed(text: str) -> str:
    """Return the text that stands in for one that is too long, or too private, to store."""
    return tag("hash", quote(digest(text)))
