"""Holds the readers against a folder of real outputs:  python tests/check_corpus.py FOLDER

FOLDER is a folder for one format, or holds such folders. Each is named after its format, and has an INDEX.yaml
that lists `file` and `expect` for every sample. Exits 1 on any difference, or if no sample was read.
"""

import sys
from collections import Counter
from pathlib import Path

import yaml

from pytest_readiness.formats import dcgmi
from pytest_readiness.formats.kernel_log import read_kernel_log
from pytest_readiness.formats.nccl_tests import read_nccl_tests
from pytest_readiness.judgments import dcgm, nccl
from pytest_readiness.model.findings import Status
from pytest_readiness.model.limits import Hardware

REMARKS = {"reason"}  # keys of an index that explain, and expect nothing


def verdict(findings):
    statuses = {finding.cause.status for finding in findings}
    return "fail" if Status.FAILED in statuses else "unknown" if statuses else "pass"


def only(names):
    return ", ".join(sorted(names)) or None


def nccl_run(run):
    row, transport = run.largest, run.transport
    reading = {
        "verdict": verdict(nccl.problems(run)),
        "test": run.test,
        "ranks": len(run.hosts),
        "hosts": len(set(run.hosts.values())),
        "validation": run.validation,
        "rows": len(run.rows),
        "out_of_bounds": run.out_of_bounds,
        "avg_busbw": run.avg_busbw,
        "hosts_reporting_error": sorted({host for host, _ in run.errors}),
        "network": only(transport.networks),
        "channel_network": only(transport.channels),
        "provider": only(transport.providers),
        "hcas": sorted(transport.hcas),
        **{key: getattr(transport, key) for key in ("net_channels", "gdrdma", "mnnvl", "clique_size")},
    }
    if row:
        reading |= {
            "largest_size": row.size,
            "busbw_out_of_place": row.out_of_place.busbw,
            "busbw_in_place": row.in_place.busbw,
            "check_column_at_largest": [row.out_of_place.check, row.in_place.check],
            "data_checked": row.out_of_place.check != "N/A",
        }
    for error in run.completion_errors[:1]:
        reading |= {"ib_status": error.status, "vendor_err": error.vendor_error, "hca": error.hca, "peer": error.peer}
    return reading


def nccl_tests(text):
    runs = read_nccl_tests(text)
    if len(runs) == 1:
        return nccl_run(runs[0])
    return {"verdict": verdict(f for run in runs for f in nccl.problems(run)), "runs": [nccl_run(run) for run in runs]}


def kernel_log(text):
    log, lines = read_kernel_log(text), Counter()
    for xid in log.xids:
        lines[xid.pci, xid.code, xid.subcode, xid.severity] += xid.lines
    keys = ("pci", "code", "subcode", "severity")
    return {
        "xids": [dict(zip(keys, kind, strict=True), lines=count) for kind, count in lines.items()],
        "sxids": [vars(sxid) for sxid in log.sxids],
        "aer": [vars(aer) for aer in log.aer],
        "fallen_off_bus": log.fallen_off_bus,
        "libnccl_segfaults": log.libnccl_segfaults,
    }


def dcgm_health(text):
    if health := dcgmi.read_health(text):
        problems = dcgm.health_problems(health, Hardware())
        return {"verdict": verdict(problems), "overall": health.overall, "incidents": len(health.incidents)}
    if found := dcgmi.read_discovery(text):
        names, pci = [gpu.name for gpu in found.gpus], [gpu.pci for gpu in found.gpus]
        return {"gpus": len(found.gpus), "names": names, "pci": pci, "nvswitches": found.nvswitches}
    if status := dcgmi.read_link_status(text):
        down = {gpu: links.count("D") for gpu, links in status.gpus.items() if "D" in links}
        return {"verdict": "fail" if down else "pass", "links_down": down, "nvswitches": status.nvswitches}
    return {}


READERS = {"nccl-tests": nccl_tests, "kernel-log": kernel_log, "dcgm-health": dcgm_health}


def differences(expected, read, path=""):
    if isinstance(expected, dict) and isinstance(read, dict):
        for key in expected.keys() - REMARKS:
            yield from differences(expected[key], read.get(key, "(not read)"), f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(read, list) and len(expected) == len(read):
        for index, pair in enumerate(zip(expected, read, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif expected != read:
        yield f"{path.lstrip('.')}: expected {expected!r}, read {read!r}"


def main(folder):
    samples = wrong = 0
    without_reader = []
    for index in sorted(folder.rglob("INDEX.yaml")):
        reader = READERS.get(index.parent.name)
        if reader is None:
            without_reader.append(index.parent.name)
            continue
        entries, failing = yaml.safe_load(index.read_text("utf-8")), 0
        for entry in entries:
            text = (index.parent / entry["file"]).read_bytes().decode(errors="replace")
            found = list(differences(entry["expect"], reader(text)))
            failing += bool(found)
            for difference in found:
                print(f"{index.parent / entry['file']}: {difference}")
        print(f"{index.parent.name}: {len(entries) - failing} of {len(entries)} samples read as expected")
        samples, wrong = samples + len(entries), wrong + failing
    if without_reader:
        print(f"no reader, so not checked: {', '.join(without_reader)}")
    if not samples:
        print(f"{folder} holds no samples of {', '.join(READERS)}")
    return 1 if wrong or not samples else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()) if len(sys.argv) == 2 else __doc__)
