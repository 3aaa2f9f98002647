"""Imported once by the fork server, so that its children import nothing."""

import importlib
import pkgutil

import casstore

PACKAGES = ("model", "posix", "local", "sources", "core", "cache", "mirror")
NEED_EXTRAS = ("remote",)
MODULES = (
    "casstore.store",
    "casstore.formats.arrays",
    "casstore.formats.files",
    "casstore.formats.forms.numpy",
    "lmdb._envid",
    "numpy.ma",
    "pytest",
    "tests.rigs.audit",
    "tests.rigs.bench",
    "tests.rigs.interrupts.strikes",
    "tests.rigs.scenarios",
    "tomllib",
)

for package in PACKAGES:
    for module in pkgutil.walk_packages(
        [f"{casstore.__path__[0]}/{package}"], f"casstore.{package}."
    ):
        if not module.name.endswith(NEED_EXTRAS):
            importlib.import_module(module.name)
for name in MODULES:
    importlib.import_module(name)
