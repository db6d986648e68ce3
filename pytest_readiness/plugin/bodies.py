"""Calling a check's body outside pytest's own protocol, which is not thread-safe."""

import inspect
from collections.abc import Mapping
from typing import Any

import pytest
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks
from allure_pytest.utils import allure_labels

from pytest_readiness.engine.trial import Trial
from pytest_readiness.model.findings import Cause, Finding
from pytest_readiness.plugin.attribution import running
from pytest_readiness.plugin.fixtures import VALUES

INTERRUPTIONS = (KeyboardInterrupt, pytest.exit.Exception)


def needs_own_setup(item: pytest.Function) -> str | None:
    """Why the body cannot start before pytest has set up its own item, if it cannot."""
    if item.config.getoption("usepdb") or item.config.getoption("trace", False):
        return "a debugger is on"
    if inspect.iscoroutinefunction(item.obj) or type(item) is not pytest.Function:
        return "it is no plain function"
    info = item._fixtureinfo
    if "request" in info.argnames:
        return "it takes `request`"
    for name, definitions in info.name2fixturedefs.items():
        definition = definitions[-1]
        ours = name in VALUES and definition.func.__module__ == "pytest_readiness.plugin.fixtures"
        if definition.scope == "function" and not ours and not _is_parameter(item, name):
            return f"it uses the function-scoped fixture `{name}`"
    return None


def can_take_other_nodes(item: pytest.Function) -> bool:
    """False if a fixture of the site's was made from the target, and so would not fit a stand-in."""
    theirs = [definitions[-1] for name, definitions in item._fixtureinfo.name2fixturedefs.items() if name not in VALUES]
    made_from_target = any(name in VALUES for definition in theirs for name in definition.argnames)
    return not made_from_target and not inspect.iscoroutinefunction(item.obj)


def _is_parameter(item: pytest.Function, name: str) -> bool:
    return item._fixtureinfo.name2fixturedefs[name][-1].func.__name__ == "get_direct_param_fixture_func"


def shared_setup(item: pytest.Function) -> tuple[tuple[str, int], ...]:
    """Items of one check that agree in this have the same values of their wider-scoped fixtures."""
    indices = item.callspec.indices if hasattr(item, "callspec") else {}
    return tuple(
        (name, index) for name, index in indices.items() if name not in VALUES and not _is_parameter(item, name)
    )


def marked_away(item: pytest.Function) -> Finding | None:
    """An xfail can only end unknown, so its body is not run either, and puts no load on a node."""
    try:
        if skip := evaluate_skip_marks(item):
            return skipped("skipped", skip.reason)
        if xfail := evaluate_xfail_marks(item):
            return skipped("marked xfail", xfail.reason)
    except pytest.fail.Exception as error:
        return Finding(Cause.ERROR, "a skip condition could not be evaluated", str(error))
    return None


def skipped(how: str, reason: str) -> Finding:
    return Finding(Cause.SKIPPED, f"the check was {how}", reason)


def describe(item: pytest.Function, trial: Trial) -> None:
    trial.properties = [(str(name), str(value)) for name, value in item.user_properties]
    trial.labels = [(str(name), str(getattr(value, "value", value))) for name, value in allure_labels(item)]


def call(item: pytest.Function, trial: Trial, wider_fixtures: Mapping[str, Any]) -> None:
    def value(name: str) -> object:
        if _is_parameter(item, name):
            return item.callspec.params[name]
        return VALUES[name](trial) if name in VALUES else wider_fixtures[name]

    describe(item, trial)
    try:
        with running(trial):
            if item.obj(**{name: value(name) for name in item._fixtureinfo.argnames}) is not None:
                trial.find(Finding(Cause.ERROR, "the check returned a value", "use `assert`, not `return`"))
    except INTERRUPTIONS:
        raise
    except (Exception, SystemExit, pytest.skip.Exception, pytest.fail.Exception) as error:
        record_exception(trial, error, in_body=True)


def record_exception(trial: Trial, error: BaseException, *, in_body: bool) -> None:
    if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
        trial.find(skipped("skipped" if isinstance(error, pytest.skip.Exception) else "xfailed", str(error)))
    else:
        timed_out = isinstance(error, pytest.fail.Exception) and str(error).startswith("Timeout")  # pytest-timeout
        asserted = isinstance(error, AssertionError | pytest.fail.Exception) and not timed_out
        trial.caught(error, failed=in_body and asserted)
