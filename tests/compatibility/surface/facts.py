"""The form of every fixture, and the one rule for comparing two of them.

A fixture maps each subject, such as a function or a command, to a list of facts about it. A later
version must keep every fact, and may add more. A fact that starts with "needs " is a demand on the
caller, so the rule is reversed: a later version may drop it, and may not add one.
"""

import json


def broken(frozen, current):
    """Return a line for each promise of `frozen` that `current` does not keep."""
    lines = []
    for subject, old in frozen.items():
        if (new := current.get(subject)) is None:
            lines.append(f"{subject}: is gone")
            continue
        lines += [f"{subject}: lost `{f}`" for f in old if f not in new and not _is_demand(f)]
        lines += [f"{subject}: now {f}" for f in new if f not in old and _is_demand(f)]
    return lines


def _is_demand(fact):
    return fact.startswith("needs ")


def write(path, fixture):
    """Write one subject on each line, so that a search shows all that is known about it."""
    lines = [f"  {json.dumps(name)}: {json.dumps(fixture[name])}" for name in sorted(fixture)]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read(path):
    return json.loads(path.read_text())
