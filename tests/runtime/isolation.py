"""Running a test in a process of its own, so that a crash or a hang fails only that test."""

import functools
import os
import subprocess
import sys

import pytest

_CHILD = "MYCENA_TEST_CHILD"


def own_process(test):
    @functools.wraps(test)
    def wrapper(**fixtures):
        if os.environ.get(_CHILD):
            return test(**fixtures)
        name = os.environ["PYTEST_CURRENT_TEST"].split("::", 1)[1].removesuffix(" (call)")
        child = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "--tb=short", f"{test.__code__.co_filename}::{name}"],
            env={**os.environ, _CHILD: "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        if child.returncode:
            pytest.fail(f"exit status {child.returncode}\n{child.stdout}", pytrace=False)

    return wrapper
