"""JUnit XML. Unknown is an error, because CI systems show a skip as green."""

import io
from collections.abc import Iterable
from pathlib import Path

from junitparser import Error, Failure, JUnitXml, Properties, Property, TestCase, TestSuite

from pytest_readiness.evidence.folder import replace_file
from pytest_readiness.evidence.report import (
    SIMULATED,
    UNFINISHED,
    Report,
    beside_its_limit,
    explanation,
    overview,
    printable,
    titled,
)
from pytest_readiness.model import hosts
from pytest_readiness.model.findings import Status
from pytest_readiness.model.results import Result


def write_junit(report: Report, path: Path) -> None:
    summary = report.summary
    cases = [_case(result) for result in report.results]
    if report.looks_finished_but_is_not:
        cases.append(_unfinished())
    suite = TestSuite(titled(summary))
    suite.timestamp = summary.started.isoformat(timespec="seconds")
    suite.append(_properties(overview(summary).items()))
    _write(suite, cases, path)


def write_unfinished_junit(path: Path) -> None:
    """Takes the place of an earlier run's file, which a CI job would publish if this run never wrote its own."""
    _write(TestSuite("readiness"), [_unfinished()], path)


def _write(suite: TestSuite, cases: list[TestCase], path: Path) -> None:
    suite.add_testcases(cases)  # one by one would take quadratic time
    document = JUnitXml()
    document.add_testsuite(suite)
    document.update_statistics()
    buffer = io.BytesIO()
    document.write(buffer)
    replace_file(path, [buffer.getvalue().decode()])


def _unfinished() -> TestCase:
    case = TestCase("run", "readiness", 0)
    case.result = [Error(UNFINISHED, "unknown")]
    return case


def _case(result: Result) -> TestCase:
    path, bracket, parameters = result.test.partition("[")
    module, *classes = path.split("::")
    *parents, name = [module.removesuffix(".py").replace("/", "."), *classes]
    case = TestCase(printable(name + bracket + parameters), ".".join(parents), round(result.seconds, 3))
    own = [("id", result.id), ("section", result.section), ("nodes", hosts.fold(result.nodes))]
    case.append(_properties(own + [("evidence", SIMULATED)] * result.simulated + result.properties))
    lines = [*map(beside_its_limit, result.measurements), *result.notes, result.output]
    if result.cause:
        failed = result.status is Status.FAILED
        message = printable(f"{result.cause}: {result.reason}")
        outcome = Failure(message, result.cause.value) if failed else Error(message, "unknown")
        outcome.text = explanation(result)
        case.result = [outcome]
        lines += [f"Raw reply: {reference}" for reference in result.raw[:20]]
    if text := "\n".join(filter(None, lines)):
        case.system_out = printable(text)
    return case


def _properties(pairs: Iterable[tuple[str, str]]) -> Properties:
    properties = Properties()
    for name, value in pairs:
        properties.add_property(Property(printable(name), printable(value)))
    return properties
