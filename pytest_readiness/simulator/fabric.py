"""What bus bandwidth a collective reaches on simulated nodes, before noise."""

import math
from collections.abc import Sequence

from pytest_readiness.simulator.machine import Machine

_RING_EFFICIENCY = 0.975
_ALLTOALL_EFFICIENCY = 0.86
_TCP_EFFICIENCY = 0.5
_SOCKET_FALLBACK = 9.0  # GB/s over the management network
_LOSS_PER_DOUBLING = 0.004


def bus_bandwidth(collective: str, machines: Sequence[Machine]) -> float:
    """`machines` are in rank order. A ring loads only the paths between neighbours; all-to-all loads every pair."""
    faults = machines[0].faults
    factors = [_node_factor(machine) for machine in machines]
    for size, amounts in faults.all("slow-at-scale").items():
        factors += [_remaining(amounts)] * (len(machines) >= int(size))
    if len(machines) > 1:
        position = {machine.name: index for index, machine in enumerate(machines)}
        for pair, amounts in faults.all("slow-pair").items():
            ends = [position[name] for name in pair.split("+") if name in position]
            if len(ends) == 2 and (collective == "alltoall" or abs(ends[0] - ends[1]) in (1, len(machines) - 1)):
                factors.append(_remaining(amounts))
        leaves = {machine.spec.labels.get("leaf", "") for machine in machines}
        if len(leaves) > 1 and crosses_network(machines):
            factors += [_remaining(faults.amounts("slow-uplink", leaf)) for leaf in leaves]
    healthy = _healthy(collective, machines)
    if crosses_network(machines) and any(machine.has("socket-fallback") for machine in machines):
        healthy = min(healthy, _SOCKET_FALLBACK)
    return healthy * min(factors)


def crosses_network(machines: Sequence[Machine]) -> bool:
    domains = {machine.spec.labels.get("nvlink_domain") for machine in machines}
    return len(machines) > 1 and not (machines[0].hardware.has("multi_node_nvlink") and len(domains) == 1)


def _healthy(collective: str, machines: Sequence[Machine]) -> float:
    hardware, silicon, nodes = machines[0].hardware, machines[0].silicon, len(machines)
    inside = silicon.alltoall if collective == "alltoall" else silicon.all_reduce
    if not crosses_network(machines):
        return silicon.all_reduce_in_domain or inside if nodes > 1 and collective != "alltoall" else inside
    line_rate = hardware.rails * hardware.rail_gbit_per_s / 8 * (1 if hardware.has("rdma") else _TCP_EFFICIENCY)
    if collective == "alltoall":
        ranks = nodes * hardware.gpus
        # Only the share of a GPU's data that leaves its node is held to the line rate.
        between = line_rate / hardware.gpus * _ALLTOALL_EFFICIENCY * (ranks - 1) / (ranks - hardware.gpus)
    else:
        between = line_rate * _RING_EFFICIENCY * (1 - _LOSS_PER_DOUBLING * (math.log2(nodes) - 1))
    return min(inside, between)


def _node_factor(machine: Machine) -> float:
    degraded = machine.has("nvlink-down") or machine.has("nvlink-slow") or machine.has("power-brake")
    return _remaining(machine.amounts("slow-node")) * (0.8 if degraded else 1)


def _remaining(losses: Sequence[str]) -> float:
    return math.prod(1 - float(loss) for loss in losses)
