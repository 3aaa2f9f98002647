"""Builds the two optional pieces of C. Without a compiler, the install goes on."""

import sys
from glob import glob

from setuptools import Extension, setup

hook = Extension("casstore.deps.trace._starts", ["casstore/deps/trace/_starts.c"], optional=True)
# This is no module, and any Python can use it. Its `dlsym` needs a tail call, and each stand-in a
# call through the PLT, since a function's address may be that of the program's own patched entry.
tap = Extension(
    "casstore.deps.world._tap",
    sorted(glob("casstore/deps/world/c/*.c")),
    depends=["casstore/deps/world/c/tap.h"],
    libraries=["dl", "pthread"],
    extra_compile_args=[
        *("-O2", "-foptimize-sibling-calls", "-fplt"),
        *("-fvisibility=hidden", "-fno-delete-null-pointer-checks"),
    ],
    extra_link_args=["-Wl,-z,now"],  # a lazy binding would need kilobytes of a handler's stack
    py_limited_api=True,
    optional=True,
)
setup(ext_modules=[hook] * (sys.version_info < (3, 12)) + [tap] * (sys.platform == "linux"))
