"""`readiness validate`: the checks of a run's input, without the run."""

import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import pytest

from pytest_readiness.engine.setup import new_run
from pytest_readiness.inputs.locator import Locator
from pytest_readiness.model import hosts
from pytest_readiness.model.base import BadInput
from pytest_readiness.model.run import Choices


def validate_inputs(cluster: str, nodes: str | None, suites: Path | None) -> dict[str, Any]:
    cwd = Path.cwd()
    checks = cwd / (suites or "suites")
    setup = new_run(Locator(checks.parent, cwd), cluster, Choices(nodes=nodes), evidence=None)
    if suites or checks.is_dir():
        _collect(checks, cluster)
    alike = defaultdict(list)
    for node in setup.selected:
        expected = node.expect.model_dump(exclude_none=True)
        alike[(("profile", node.profile.name), *node.labels.items(), *expected.items())].append(node.name)
    return {
        "cluster": setup.sheet.file.name,
        "simulated": setup.record.simulated,
        "via": setup.sheet.file.access.via,
        "active": setup.may_load,
        "idle_window_seconds": setup.idle_window,
        "limits": setup.record.limits,
        "nodes": [{"nodes": hosts.fold(names), **dict(facts)} for facts, names in alike.items()],
    }


def _collect(checks: Path, cluster: str) -> None:
    """Only pytest can say which markers a check has."""
    argv = [sys.executable, "-m", "pytest", str(checks), f"--cluster={cluster}", "--plan", "-q", "-pno:cacheprovider"]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    if done.returncode not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise BadInput(done.stderr.strip().removeprefix("ERROR: ") or done.stdout.strip())
