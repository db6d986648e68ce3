"""Real programs that some tests need. Where one is missing they are skipped, except in CI."""

import os
import shutil

import pytest


def unavailable(what):
    if os.environ.get("READINESS_LAB") == "required":
        pytest.fail(f"{what} is needed, and READINESS_LAB=required")
    pytest.skip(f"{what} is needed")


def program(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or unavailable(name)


def python36():
    return os.environ.get("READINESS_PYTHON36") or unavailable("Python 3.6, named by READINESS_PYTHON36,")
