"""Builds the compiled hook that Python 3.11 needs. Without a compiler, the install goes on."""

import sys

from setuptools import Extension, setup

hook = Extension("casstore.deps.trace._starts", ["casstore/deps/trace/_starts.c"], optional=True)
setup(ext_modules=[hook] if sys.version_info < (3, 12) else [])
