"""`python driver.py MODE PROJECT [ENTRY]...` calls entry points and prints a report as JSON.

plain    uncached, noting which of the checkout's functions ran
call     cached
compare  cached, and then uncached
look     cached, but only what would hit, so that the store stays as it is
"""

import hashlib
import importlib
import json
import logging
import os
import sys
import time

import casstore

HERE = os.path.dirname(os.path.abspath(__file__)) + os.sep


class Messages(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.seen = []

    def emit(self, record):
        self.seen.append(record.getMessage())


def entry_points(project):
    module = importlib.import_module(f"use_{project}")
    return {
        name: value
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__ and hasattr(value, "__code__")
    }


def digest(value):
    text = json.dumps(value, default=lambda array: [str(array.dtype), array.tolist()])
    return f"{hashlib.sha256(text.encode()).hexdigest()[:16]} {text[:60]}"


def plain(project, names):
    codes = set()
    sys.setprofile(lambda frame, event, argument: codes.add(frame.f_code))
    functions = entry_points(project)
    imported, codes = codes, set()
    report = {name: digest(functions[name]()) for name in names or functions}
    sys.setprofile(None)

    def places(found):
        own = [code for code in found if code.co_filename.startswith(HERE)]
        return [[code.co_filename.removeprefix(HERE), code.co_name] for code in own]

    return {"results": report, "imported": places(imported), "called": places(codes)}


def cached(mode, project, names):
    messages, store, report = Messages(), casstore.Store(os.environ["PROJECT_STORE"]), {}
    logging.getLogger("casstore").addHandler(messages)
    functions = entry_points(project)
    for name in names or functions:
        messages.seen = []
        function, start = store.cached(functions[name]), time.perf_counter()
        explanation = function.explain()
        row = {"hit": explanation.hit, "why": str(explanation), "warnings": messages.seen}
        if explanation.hit or mode != "look":
            row["result"] = digest(function())
        report[name] = row | {"seconds": time.perf_counter() - start}
    for name in report if mode == "compare" else ():
        report[name]["uncached"] = digest(functions[name]())
    return report


if __name__ == "__main__":
    mode, project, *names = sys.argv[1:]
    print(json.dumps(plain(project, names) if mode == "plain" else cached(mode, project, names)))
