"""Edits that change no result. Each is made in the files where most functions ran."""

import ast
from collections import Counter

FILES = 3
KINDS = ("comment", "docstring", "unreached function", "new function", "type hint", "log call")


def edited(checkout, run, kinds):
    """Return the new text of some files. `run` is the driver's report in its plain mode."""
    called = [(file, name) for file, name in run["called"] if "/" in file]
    ran = {(file, name) for file, name in run["called"] + run["imported"]}
    texts, made = {}, set()
    for file, _ in Counter(file for file, _ in sorted(called)).most_common(FILES):
        tree = ast.parse((checkout / file).read_text())
        functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        plain = [node for node in functions if not node.decorator_list]
        used = [node for node in plain if (file, node.name) in called]
        unused = [node for node in plain if (file, node.name) not in ran]
        made |= {kind for kind in kinds if _edit(kind, tree, used, unused)}
        comment = "# A remark.\n\n" * ("comment" in kinds)
        texts[file] = comment + ast.unparse(ast.fix_missing_locations(tree)) + "\n"
    assert made == set(kinds), f"there is no place for: {set(kinds) - made}"
    return texts


def _edit(kind, tree, used, unused):
    match kind:
        case "comment":
            pass
        case "docstring" if used:
            used[0].body[: _start(used[0])] = ast.parse('"Other words."').body
        case "unreached function" if unused:
            unused[-1].body.insert(_start(unused[-1]), ast.parse("raise ValueError(7)").body[0])
        case "new function":
            tree.body += ast.parse("def newly_added(number):\n    return number + 1").body
        case "type hint" if used:
            used[-1].returns = ast.Name("object")
        case "log call" if used:
            setup = ast.parse("import logging\n_new_log = logging.getLogger(__name__)").body
            tree.body[_start(tree) : _start(tree)] = setup
            used[0].body.insert(_start(used[0]), ast.parse("_new_log.debug('at %s', 1)").body[0])
        case _:
            return False
    return True


def _start(node):
    """Return the first place in a body after its docstring and imports from the future."""
    futures = sum(getattr(each, "module", None) == "__future__" for each in node.body)
    return futures + (ast.get_docstring(node) is not None)
