"""Allure's result files. Unknown is `broken`, because Allure leaves `skipped` and `unknown` out of its pass rate."""

import html
import json
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_readiness.evidence.report import (
    SIMULATED,
    UNFINISHED,
    Report,
    beside_its_limit,
    explanation,
    overview,
    printable,
    raw_text,
    titled,
)
from pytest_readiness.evidence.suspects import suspects_behind
from pytest_readiness.model import hosts
from pytest_readiness.model.base import digest
from pytest_readiness.model.findings import Cause, Status
from pytest_readiness.model.results import Result
from pytest_readiness.targets.window import START

_STATUS = {Status.PASSED: "passed", Status.FAILED: "failed", Status.UNKNOWN: "broken"}
_OURS = "readiness-"
_UNFINISHED_FILE = f"{_OURS}unfinished-result.json"
_REPLIES_ATTACHED = 6
Json = dict[str, Any]


def write_unfinished_allure(folder: Path) -> None:
    """Stands until the run's own results are all there, so that a kill never leaves a green folder."""
    folder.mkdir(parents=True, exist_ok=True)
    # The overview holds one verdict, so an earlier run's files go. Other programs' stay.
    if earlier := list(folder.glob(f"{_OURS}*")):
        for path in (
            *earlier,
            *(folder / name for name in ("environment.properties", "executor.json", "allurerc.json")),
        ):
            path.unlink(missing_ok=True)
    details = {"message": f"unknown ({Cause.NOT_RUN}): {UNFINISHED}"}
    result = {"uuid": str(uuid.uuid4()), "name": "run", "status": "broken", "statusDetails": details}
    _dump(folder / _UNFINISHED_FILE, result | {"labels": [{"name": "tag", "value": "unknown"}]})


def write_allure(report: Report, folder: Path) -> None:
    summary = report.summary
    write_unfinished_allure(folder)
    properties = (f"{_escaped(key, ' :=')}={_escaped(value)}\n" for key, value in overview(summary).items())
    (folder / "environment.properties").write_text("".join(properties), encoding="ascii")
    executor = {"name": "pytest-readiness", "buildName": summary.run, "reportName": summary.headline}
    _dump(folder / "executor.json", executor)
    categories = [_category(cause) for cause in Cause]
    _dump(folder / "categories.json", categories)
    _dump(folder / "allurerc.json", {"name": summary.headline, "categories": categories})  # Allure 3 reads only this
    writer = _Writer(report, folder)
    for result in report.results:
        writer.write(result)
    if not report.looks_finished_but_is_not:
        (folder / _UNFINISHED_FILE).unlink()


def _dump(path: Path, content: object) -> None:
    path.write_text(json.dumps(content), encoding="ascii")


def _escaped(text: str, also: str = "") -> str:
    """As a Java properties file wants it."""
    return (
        re.sub(f"[{also}]", r"\\\g<0>", json.dumps(text)[1:-1]) if also else json.dumps(text)[1:-1].replace('\\"', '"')
    )


def _heading(cause: Cause) -> str:
    return cause.value if cause.status is Status.FAILED else f"unknown ({cause})"


def _category(cause: Cause) -> Json:
    pattern = "^" + re.sub(r"[()]", r"\\\g<0>", _heading(cause)) + r":[\s\S]*"
    return {"name": _heading(cause), "matchedStatuses": [_STATUS[cause.status]], "messageRegex": pattern}


class _Writer:
    def __init__(self, report: Report, folder: Path) -> None:
        self._report = report
        self._folder = folder
        self._attached: set[str] = set()
        # A simulated cluster's history must not mix with that of the real one of the same name.
        self._cluster = titled(report.summary)

    def write(self, result: Result) -> None:
        start = int(result.started.timestamp() * 1000)
        name = printable(result.id.partition("::")[2] or result.id)
        history = digest(f"{self._cluster} {result.id}")
        content: Json = {
            "uuid": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self._report.summary.run} {result.id}")),
            "historyId": history,
            "testCaseId": history,
            "name": name,
            "fullName": printable(f"{self._cluster}: {result.id}"),
            "descriptionHtml": "".join(f"<p>{html.escape(printable(text))}</p>" for text in _description(result)),
            "status": _STATUS[result.status],
            "stage": "finished",
            "start": start,
            "stop": start + int(result.seconds * 1000),
            "labels": [{"name": key, "value": printable(value)} for key, value in self._labels(result)],
            # Excluded from the history's key, which must not change when a stand-in takes part.
            "parameters": [{"name": key, "value": printable(value), "excluded": True} for key, value in _scope(result)],
            # Without times, Allure writes "Unknown" beside a step.
            "steps": [
                s | {"start": start, "stop": start} for s in (*_measurement_steps(result), *self._author_steps(result))
            ],
            "attachments": list(self._attachments(result)),
        }
        if leading := result.leading:
            message = printable(f"{_heading(leading.cause)}: {leading.summary}")
            content["statusDetails"] = {"message": message, "trace": explanation(result)}
        _dump(self._folder / f"{_OURS}{content['uuid']}-result.json", content)

    def _labels(self, result: Result) -> Iterator[tuple[str, str]]:
        yield from (("parentSuite", result.section), ("suite", result.check.rpartition("::")[2]))
        yield from (("epic", self._cluster), ("feature", result.section), ("framework", "pytest"))
        if len(result.nodes) == 1:
            yield "host", result.nodes[0]
        tags = [SIMULATED] * result.simulated + ["unknown"] * (result.status is Status.UNKNOWN)
        yield from (("tag", tag) for tag in (*tags, result.section))
        yield from result.labels

    def _attachments(self, result: Result) -> Iterator[Json]:
        if result.output:
            yield self._attach("output", f"{result.id} output", result.output)
        if result.leading:
            for reference in _telling_first(result)[:_REPLIES_ATTACHED]:
                file, _, request = reference.split("#", 2)
                when = " at the window's start" * (Path(file).stem == START)
                yield self._attach(f"raw reply of {Path(file).parent.name}{when}: {request}", reference)
        for title, text in suspects_behind(result, self._report.summary):
            yield self._attach(title, text, text)

    def _attach(self, name: str, key: str, text: str | None = None) -> Json:
        source = f"{_OURS}{digest(self._report.summary.run + key)}-attachment.txt"
        if source not in self._attached:
            self._attached.add(source)
            content = raw_text(self._report.folder, key) if text is None else printable(text)
            (self._folder / source).write_text(content, encoding="utf-8")
        return {"name": printable(name), "source": source, "type": "text/plain"}

    def _author_steps(self, result: Result) -> list[Json]:
        levels: list[list[Json]] = [[]]
        for step in result.steps:
            node: Json = {"name": printable(step.name), "status": _STATUS[step.status], "steps": []}
            if step.file:
                source = shutil.copy(self._report.folder / step.file, self._folder / f"{_OURS}{Path(step.file).name}")
                node["attachments"] = [{"name": node["name"], "source": Path(source).name, "type": step.media_type}]
            del levels[step.depth + 1 :]
            levels[-1].append(node)
            levels.append(node["steps"])
        return levels[0]


def _telling_first(result: Result) -> list[str]:
    """A job's log comes after the readings that showed its nodes idle, and says more."""
    named = {node for finding in result.deciding for node in finding.nodes}
    probes = ("#system", "#nvml") if result.scope.get("load") == "active" else ()
    return sorted(
        result.raw, key=lambda ref: (ref.endswith(probes), Path(ref.partition("#")[0]).parent.name not in named)
    )


def _scope(result: Result) -> Iterator[tuple[str, str]]:
    yield from (("section", result.section), ("nodes", hosts.fold(result.nodes)))
    yield from ((key, str(value)) for key, value in result.scope.items())


def _description(result: Result) -> Iterator[str]:
    yield result.title
    yield from explanation(result).splitlines()[-12:]
    yield from result.notes
    for key, value in result.provenance.items():
        yield f"{key}: " + (", ".join(f"{k} {v}" for k, v in value.items() if v) if isinstance(value, dict) else value)


def _measurement_steps(result: Result) -> Iterator[Json]:
    for measurement in result.measurements:
        status = measurement.status
        if status is Status.PASSED and measurement.fleet_status:
            status = measurement.fleet_status
        step: Json = {"name": beside_its_limit(measurement), "status": _STATUS[status]}
        if measurement.source and (status is not Status.PASSED or len(result.measurements) == 1):
            step["parameters"] = [{"name": "source of the limit", "value": printable(measurement.source)}]
        yield step
