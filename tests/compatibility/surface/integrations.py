"""Facts about `casstore.integrations`, read from its source so that no framework is needed."""

import ast
import importlib.util
import inspect
import pkgutil
from pathlib import Path

import casstore

from .signatures import SPECIAL, of_signature, without_self

INSTALLED = Path(casstore.__file__).parent.parent


def record():
    found = {}
    for module in pkgutil.iter_modules([str(INSTALLED / "casstore/integrations")]):
        if not module.name.startswith("_"):
            path = f"casstore.integrations.{module.name}"
            for name in _public_names(_parse(path)[0]):
                found |= _of_definition(f"{module.name}.{name}", *_definition(path, name))
    return found


def _parse(module):
    """Return a module's syntax tree, and the package that its relative imports start from."""
    path = INSTALLED / module.replace(".", "/")
    if path.is_dir():
        return ast.parse((path / "__init__.py").read_text()), module
    return ast.parse(path.with_suffix(".py").read_text()), module.rpartition(".")[0]


def _defined(scope):
    """Map each name that a module or class defines to the statement that defines it."""
    found = {}
    for node in scope.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            found[ast.unparse(node.targets[0] if hasattr(node, "targets") else node.target)] = node
    return found


def _public_names(tree):
    defined = _defined(tree)
    if "__all__" in defined:
        return ast.literal_eval(defined["__all__"].value)
    return [name for name in defined if not name.startswith("_")]


def _definition(module, name):
    """Follow imports to the statement that defines a name, and return its module and itself."""
    tree, package = _parse(module)
    if node := _defined(tree).get(name):
        return module, node
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            if (alias.asname or alias.name) == name:
                source = importlib.util.resolve_name("." * node.level + node.module, package)
                return _definition(source, alias.name)
    raise LookupError(f"{module} does not define {name}")


def _of_definition(subject, module, node):
    if isinstance(node, ast.FunctionDef):
        return {f"{subject}()": of_signature(_signature(module, node))}
    if not isinstance(node, ast.ClassDef):
        return {subject: []}
    defined = _defined(node)
    assigned = {
        each.attr
        for each in ast.walk(node)
        if isinstance(each, ast.Attribute)
        and isinstance(each.ctx, ast.Store)
        and ast.unparse(each.value) == "self"
    }
    names = sorted(n for n in {*defined, *assigned} if not n.startswith("_") or n in SPECIAL)
    fields = [n for n, each in defined.items() if isinstance(each, ast.AnnAssign) and n in names]
    found = {
        subject: [
            *(f"is a {ast.unparse(base).rpartition('.')[2]}" for base in node.bases),
            *(f"has {name}" for name in names),
            *(f"field {n} is {name}" for n, name in enumerate(fields)),
        ]
    }
    for name, each in defined.items():
        if isinstance(each, ast.FunctionDef) and (name == "__init__" or not name.startswith("_")):
            decorators = set(map(ast.unparse, each.decorator_list))
            if "property" not in decorators:
                signature = _signature(module, each)
                found[f"{subject}.{name}()"] = of_signature(
                    signature if "staticmethod" in decorators else without_self(signature)
                )
    return found


def _signature(module, function):
    """Build a signature in which each default is the source text of its value."""
    arguments, Parameter = function.args, inspect.Parameter

    def parameter(argument, kind, default=None):
        if isinstance(default, ast.Name):
            default = _definition(module, default.id)[1].value
        text = ast.unparse(default) if default else Parameter.empty
        return Parameter(argument.arg, kind, default=text)

    positional = [(each, Parameter.POSITIONAL_ONLY) for each in arguments.posonlyargs]
    positional += [(each, Parameter.POSITIONAL_OR_KEYWORD) for each in arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    found = [parameter(*each, default) for each, default in zip(positional, defaults, strict=True)]
    if arguments.vararg:
        found.append(parameter(arguments.vararg, Parameter.VAR_POSITIONAL))
    for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        found.append(parameter(each, Parameter.KEYWORD_ONLY, default))
    if arguments.kwarg:
        found.append(parameter(arguments.kwarg, Parameter.VAR_KEYWORD))
    return inspect.Signature(found)
