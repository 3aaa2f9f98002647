"""Facts about every command's arguments and options."""

import importlib
import importlib.metadata

import typer

(ENTRY_POINT,) = importlib.metadata.entry_points(group="console_scripts", name="casstore")


def record():
    app = importlib.import_module(ENTRY_POINT.module).app
    return dict(_walk("casstore", typer.main.get_command(app)))


def _walk(words, command):
    yield words, list(_facts(command))
    for name in command.list_commands(None) if hasattr(command, "list_commands") else ():
        yield from _walk(f"{words} {name}", command.get_command(None, name))


def _facts(command):
    """Name arguments by position and options by spelling, since that is all a user types."""
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for parameter in command.params:
        if parameter in arguments:
            position = f"argument {arguments.index(parameter)}"
            names, kind = [position], f"is {parameter.metavar}"
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
            kind = "is a flag" if parameter.is_flag else "takes a value"
        for name in names:
            yield f"{name} {kind}"
            if name != names[0]:
                yield f"{name} means {names[0]}"
            if parameter.multiple or parameter.nargs == -1:
                yield f"{name} may repeat"
        if parameter.required:
            yield f"needs {names[0]}"
        else:
            yield f"{names[0]} defaults to {parameter.default!r}"
