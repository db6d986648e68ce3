"""Bad input as pytest knows it, which exits 4."""

import contextlib
from collections.abc import Iterator

import pytest

from pytest_readiness.model.base import BadInput


@contextlib.contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise pytest.UsageError(str(error)) from error
