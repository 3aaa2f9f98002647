"""YAML's numbers and booleans are read as in 1.2, where `1e-4` is a number and `no` is a string.

PyYAML follows 1.1, which reads both the other way round and `010` as eight. Those would give a
file another key than the Python dict that its author had in mind.
"""

import re
from collections.abc import Callable
from typing import Any

import yaml

_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+(_[0-9]+)*|0o[0-7]+|0x[0-9a-fA-F]+",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"
    r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "timestamp": r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
    r"([T ][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+][0-9]{2}:[0-9]{2})?)?",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(_TAG + name, re.compile(f"(?:{form})$")) for name, form in _SCALARS.items()]
    }


def _integer(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> int:
    return int(node.value, 0 if node.value[:2] in ("0o", "0x") else 10)


_Loader.add_constructor(_TAG + "int", _integer)


def load(text: str, duplicate: Callable[[object, str], Exception]) -> Any:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            raise ValueError("it is empty")
        _refuse_duplicates(loader, root, duplicate)
        return loader.construct_document(root)
    except (yaml.YAMLError, LookupError, AttributeError, TypeError) as error:
        raise ValueError(" ".join(str(error).split())) from None


def _refuse_duplicates(
    loader: _Loader, root: yaml.Node, duplicate: Callable[[object, str], Exception]
) -> None:
    pending, seen = [root], set()
    while pending:
        node = pending.pop()
        if id(node) in seen or isinstance(node, yaml.ScalarNode):
            continue
        seen.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
            continue
        keys = set()
        for key_node, value_node in node.value:
            pending.append(value_node)
            if isinstance(key_node, yaml.ScalarNode) and key_node.tag != _TAG + "merge":
                if (key := loader.construct_object(key_node)) in keys:
                    raise duplicate(key, f" (line {key_node.start_mark.line + 1})")
                keys.add(key)
