"""Facts about every public function, and about every type that the API offers or returns."""

import dataclasses
import inspect

import casstore

# Only casstore makes these, from internal objects, so their constructors are not public.
NOT_CONSTRUCTED = {"Artifact", "Manifest", "Stage", "Transaction"}
SPECIAL = {
    *("__enter__", "__exit__", "__getitem__", "__iter__", "__len__", "__contains__"),
    *("__eq__", "__hash__", "__add__", "__fspath__"),
}


def record(samples):
    found = {"casstore": [f"exports {name}" for name in casstore.__all__]}
    found["casstore"] += ["has __version__"] if hasattr(casstore, "__version__") else []
    for name in casstore.__all__:
        if inspect.isclass(value := getattr(casstore, name)):
            found |= _of_class(name, value, samples.get(name, value))
        else:
            found[f"{name}()"] = of_signature(inspect.signature(value))
    for label, sample in samples.items():
        if label == "Cached":
            found |= _of_cached(sample)
        elif label.isidentifier() and label not in casstore.__all__:
            found |= _of_class(label, type(sample), sample)
    return found


def of_signature(signature):
    """List the ways in which a function can be called. Annotations play no part."""
    facts = []
    for position, parameter in enumerate(signature.parameters.values()):
        name, kind = parameter.name, parameter.kind
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            facts.append("takes *args" if kind is parameter.VAR_POSITIONAL else "takes **kwargs")
            continue
        if kind is not parameter.KEYWORD_ONLY:
            facts.append(f"argument {position} is {name}")
        if kind is not parameter.POSITIONAL_ONLY:
            facts.append(f"takes {name}=")
        required = parameter.default is parameter.empty
        facts.append(f"needs {name}" if required else f"{name} defaults to {parameter.default!r}")
    return facts


def without_self(signature):
    return signature.replace(parameters=list(signature.parameters.values())[1:])


def members(value):
    """Map the public and special names of an object or class to their definitions.

    What it inherits from a built-in type is left out, because that varies with Python's version.
    """
    cls = value if inspect.isclass(value) else type(value)
    spaces = [vars(base) for base in reversed(cls.__mro__) if base.__module__ != "builtins"]
    spaces.append(getattr(value, "__dict__", {}))
    return {
        name: member
        for space in spaces
        for name, member in space.items()
        if not name.startswith("_") or (name in SPECIAL and member is not None)
    }


def _of_class(name, cls, sample):
    own = members(sample)
    facts = [f"is a {base.__name__}" for base in cls.__mro__[1:] if _is_public(base)]
    declared = [member for member in inspect.get_annotations(cls) if not member.startswith("_")]
    facts += [f"has {member}" for member in sorted({*own, *declared})]
    fields = getattr(cls, "_fields", ())
    if dataclasses.is_dataclass(cls):
        facts.append("is a dataclass")
        fields = [field.name for field in dataclasses.fields(cls)]
    found = {name: facts + [f"field {n} is {field}" for n, field in enumerate(fields)]}
    if name not in NOT_CONSTRUCTED and _defines_a_constructor(cls):
        found[f"{name}()"] = of_signature(inspect.signature(cls))
    for member, definition in own.items():
        if member not in SPECIAL and inspect.isroutine(method := getattr(cls, member, None)):
            signature = inspect.signature(method)
            plain = not isinstance(definition, classmethod | staticmethod)
            found[f"{name}.{member}()"] = of_signature(
                without_self(signature) if plain else signature
            )
    return found


def _is_public(base):
    if base.__module__.partition(".")[0] == "casstore":
        return base.__name__ in casstore.__all__
    return base is not object and base.__module__ in ("builtins", "collections.abc", "os")


def _defines_a_constructor(cls):
    is_protocol = getattr(cls, "_is_protocol", False)
    return not is_protocol and any(map(inspect.isfunction, (cls.__init__, cls.__new__)))


def _of_cached(function):
    names = [*members(function), "__name__", "__wrapped__"]
    return {
        "Cached": [f"has {name}" for name in names if hasattr(function, name)],
        "Cached()": of_signature(inspect.signature(function)),
    }
