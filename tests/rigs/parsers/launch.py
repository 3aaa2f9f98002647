"""Runs the fuzzer from a fork server. libFuzzer ends its process, so it gets one of its own."""

import multiprocessing
import os
import tempfile


def fuzz_in(folder, *arguments):
    """Return the fuzzer's exit code. Its `output` is in `folder`, and shows an input that fails."""

    def run():
        from .fuzz import main

        os.chdir(folder)
        os.environ["TMPDIR"] = tempfile.tempdir = str(folder)
        output = os.open("output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for fd in (1, 2):
            os.dup2(output, fd)
        main(*arguments)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    return process.exitcode
