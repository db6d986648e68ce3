"""Whether a log of nccl-tests is evidence, and of what."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pytest_readiness.formats.nccl_tests import Run
from pytest_readiness.model import hosts
from pytest_readiness.model.findings import Cause, Finding
from pytest_readiness.model.limits import RDMA_NETWORKS

_SIZE_ROUNDING = 0.99  # a size is rounded down to a multiple of the rank count


@dataclass(frozen=True)
class Asked:
    collective: str
    hostnames: Mapping[str, str]  # by node: what the node calls itself
    ranks_per_node: int
    size: int
    fabric: str

    def node_of(self, host: str) -> str | None:
        short = hosts.short(host)
        for names in ({node: node for node in self.hostnames}, self.hostnames):
            matches = [node for node, name in names.items() if hosts.short(name) == short]
            if len(matches) == 1:
                return matches[0]
        return None


def problems(run: Run) -> list[Finding]:
    """What the log shows by itself: that the job failed, or that it did not finish."""
    if failures := list(_failures(run)):
        return failures
    if run.out_of_bounds is None or run.avg_busbw is None or run.largest is None:
        began = run.rows or run.hosts or run.test
        return [Finding(Cause.UNREADABLE, "the job's log " + ("ends early" if began else "holds no nccl-tests output"))]
    if len(run.hosts) == 1:
        return [Finding(Cause.WRONG_JOB, "a single rank measures no link")]
    return []


def _failures(run: Run) -> Iterator[Finding]:
    # The host that reports an error is often the healthy peer, so these single out no node.
    if run.errors:
        yield Finding(Cause.WORKLOAD, "nccl-tests reported an error", run.errors[0][1][:300])
    for error in run.completion_errors[:1]:
        detail = f"status {error.status} on {error.hca or 'a port'}, with peer {error.peer}"
        yield Finding(Cause.WORKLOAD, "an RDMA transfer failed", detail)
    cells = [half.check for row in run.rows for half in (row.out_of_place, row.in_place)] if run.counts_wrong else []
    if run.out_of_bounds or any(cell[0] in "123456789" for cell in cells):
        advice = "Keep work off these nodes: they corrupt data. Run them one by one to find which."
        yield Finding(Cause.WORKLOAD, "the collective gave wrong values", advice=advice)


def problems_as_asked(runs: list[Run], asked: Asked) -> list[Finding]:
    """Empty only if the log shows one run, the one asked for, which finished with correct data."""
    found = [finding for run in runs for finding in (*_sockets(run, asked), *problems(run))]
    if len(runs) > 1:
        found.append(Finding(Cause.WRONG_JOB, "the log holds several runs", f"{len(runs)} instead of one"))
    return found or [Finding(Cause.WRONG_JOB, *difference) for difference in _differences(runs[0], asked)]


def _sockets(run: Run, asked: Asked) -> Iterator[Finding]:
    """`Using network Socket` is harmless where no data crosses the network: on one node or in one NVLink domain."""
    if asked.fabric not in RDMA_NETWORKS and not (asked.fabric == "nvlink" and len(asked.hostnames) > 1):
        return
    transport = run.transport
    chose = transport.networks.get("Socket", set()) | transport.providers.get("tcp", set())
    crossed = bool(transport.net_channels) or (asked.fabric != "nvlink" and len(set(run.hosts.values())) > 1)
    if "Socket" in transport.channels or (chose and crossed):
        named = chose or transport.channels["Socket"]
        culprits = tuple(sorted({node for host in named if (node := asked.node_of(host))}))
        yield Finding(
            Cause.CONFIGURATION,
            "NCCL sent data over TCP sockets instead of RDMA",
            f"chosen by {hosts.fold(culprits) or ', '.join(sorted(named)[:5])}",
            culprits if len(culprits) < len(asked.hostnames) else (),
            "Check the RDMA devices, libibverbs and NCCL_IB_HCA there, inside the container if there is one.",
        )


def _differences(run: Run, asked: Asked) -> Iterator[tuple[str, str]]:
    if run.test and not run.test.startswith(f"{asked.collective}_perf"):
        yield "another collective ran", f"{run.test} instead of {asked.collective}_perf"
    ranks = Counter(hosts.short(host) for host in run.hosts.values())
    planned = [
        Counter(hosts.short(name) for name in names for _ in range(asked.ranks_per_node))
        for names in (asked.hostnames, asked.hostnames.values())
    ]
    if ranks not in planned:
        found = ", ".join(f"{count} on {host}" for host, count in list(ranks.items())[:4]) or "none listed"
        wanted = f"{asked.ranks_per_node} on each of {hosts.fold(asked.hostnames)}"
        yield "the job did not have the ranks asked for", f"{found}{', ...' * (len(ranks) > 4)}; asked for {wanted}"
    if largest := run.largest:
        if not run.validation or largest.out_of_place.check == "N/A":
            yield "the job did not check its data", "it must run with -c 1"
        if largest.size < asked.size * _SIZE_ROUNDING:
            yield "the job stopped at a smaller message", f"{largest.size} bytes instead of {asked.size}"
        if not all(math.isfinite(half.busbw) for half in (largest.out_of_place, largest.in_place)):
            yield "the job's bandwidth is not a number", ""
    if asked.fabric in RDMA_NETWORKS and not (run.transport.networks or run.transport.channels):
        yield "the log does not show which network was used", "NCCL_DEBUG=INFO must reach every rank"
