"""JSON, YAML and TOML files are read as people save them: any BOM or line ending, and UTF-16."""

import json
import os
import re
from typing import Any

from ..errors import InvalidInput
from ..model.jsonvalue import MAX_BYTES, MAX_DEPTH

_SYNTAXES = {".json": "json", ".yaml": "yaml", ".yml": "yaml", ".toml": "toml"}
_MAX_FILE = 4 * MAX_BYTES

# A string that is never closed matches too, so that no part of the text is scanned twice.
_TOML_STRING_OR_COMMENT = "|".join(
    (
        r'"""[^"\\]*(?:(?:\\[\s\S]|"(?!""))[^"\\]*)*"{0,5}',
        r"'''[\s\S]*?(?:'{3,5}|\Z)",
        r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?',
        r"'[^'\n]*'?",
        r"#.*",
    )
)


def read_document(path: str, syntax: str | None = None) -> Any:
    """Parse a file. Its ending names the syntax, and without a known one it must be JSON."""
    try:
        with open(path, "rb") as file:
            data = b""  # read in parts, since `read` first allocates all that it is asked for
            while len(data) <= _MAX_FILE and (part := file.read(max(len(data), 1 << 16))):
                data += part
    except OSError as error:
        raise InvalidInput(
            f"cannot read {path}: {error.strerror}", advice="check the path"
        ) from None
    if len(data) > _MAX_FILE:
        raise InvalidInput(f"{path} is over the limit of {MAX_BYTES >> 20} MiB")
    if not syntax and not data.strip():  # a settings file may be empty; a description was lost
        raise InvalidInput(f"{path} is empty", advice="export it again")
    ending = os.path.splitext(path.lower().removesuffix(".txt"))[1]
    try:
        return parse(data, syntax or _SYNTAXES.get(ending, "json"))
    except InvalidInput as error:
        guessed = not syntax and ending not in _SYNTAXES
        advice = error.advice or ("name it .yaml or .toml if it is not JSON" if guessed else "")
        raise InvalidInput(f"{path}: {error.reason}", advice=advice) from None


def parse(data: bytes, syntax: str) -> Any:
    text = text_in(data)
    try:
        return {"json": parse_json, "yaml": _yaml, "toml": _toml}[syntax](text)
    except InvalidInput:
        raise
    except RecursionError:
        raise InvalidInput("it is nested too deeply", advice="flatten it") from None
    except MemoryError:
        raise InvalidInput(
            "it does not fit in memory", advice="shorten it, or raise the limit on memory"
        ) from None
    except ValueError as error:
        advice = "replace its no-break spaces, which may be the cause" if "\xa0" in text else ""
        raise InvalidInput(f"it is not valid {syntax.upper()}: {error}", advice=advice) from None


def text_in(data: bytes, errors: str = "strict") -> str:
    try:
        text = data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInput(
            f"line {line} is not {error.encoding.upper()}", advice="save the file as UTF-8"
        ) from None
    return re.sub(r"\r+\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a"))


def _duplicate(key: object, where: str = "") -> InvalidInput:
    return InvalidInput(f"the key {key!r} is given twice{where}", advice="keep one")


def parse_json(text: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if key in fields:
                raise _duplicate(key)
            fields[key] = value
        return fields

    return json.loads(text, object_pairs_hook=unique)


def _refuse_deep_keys(text: str) -> None:
    """Refuse TOML with a dotted key of more parts than a description may have levels.

    This cannot wait until after the parsing: tomllib's time and memory grow with the square of
    the parts, so that 40 kB of them take more than a gigabyte.
    """
    if text.count(".") < MAX_DEPTH:  # spares each start the compiling of the patterns
        return
    bare = re.sub(_TOML_STRING_OR_COMMENT, lambda found: "\n" * found[0].count("\n"), text)
    if key := re.search(rf"(?:\.[^.=,\n]*){{{MAX_DEPTH}}}", bare):
        line = bare.count("\n", 0, key.start()) + 1
        raise InvalidInput(
            f"the key in line {line} is over the limit of {MAX_DEPTH} levels", advice="flatten it"
        )


def _toml(text: str) -> Any:
    import tomllib

    _refuse_deep_keys(text)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Before Python 3.14, tomllib says what is wrong, and where, only in its message.
        if not re.match("Cannot (overwrite|declare)|Duplicate", str(error)):
            raise
        at = re.search(r"line (\d+)", str(error))
        lines = text.rstrip("\n").split("\n")
        number = int(at[1]) if at else len(lines)
        if "inline" in str(error) or "declare" in str(error):
            raise InvalidInput(f"{error}: a key is given twice", advice="keep one") from None
        while number > 1 and "=" not in lines[number - 1]:  # the end of a long value
            number -= 1
        raise _duplicate(lines[number - 1].partition("=")[0].strip(), f" (line {number})") from None


def _yaml(text: str) -> Any:
    from .yaml_documents import load

    return load(text, _duplicate)


def read_lines(path: str, errors: str = "strict") -> list[str]:
    """Return the lines of a text file that a person may have saved."""
    try:
        with open(path, "rb") as file:
            return text_in(file.read(), errors).split("\n")
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}", advice="check it") from None
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error.reason}", advice=error.advice) from None
