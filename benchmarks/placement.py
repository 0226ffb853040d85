"""Compares placement rules by the elastic node-hours that each needs, on one reserved node and up to four on demand.

Run: venv/bin/python benchmarks/placement.py [TRACE]
"""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from unittest import mock

from simulate import OPTIONS, burst_stack, delayed, generated, given_or_generated

from gpufleet.lambdas.scheduling.capacity import NodeCapacity
from gpufleet.lambdas.scheduling.placement import NodeCosts, Ranking
from gpufleet.ops.simulate.engine import simulate
from gpufleet.ops.simulate.results import Result
from gpufleet.spec.config.parse import parse

Rule = Callable[[NodeCosts, float, NodeCapacity], tuple[float, ...]]

SEEDS = range(1, 6)
RULES: dict[str, Rule | None] = {
    "Fullest node, then by name": lambda _costs, _end, host: (host.free,),
    "Fullest node, then paid-for": lambda costs, _end, host: (host.free, costs.is_elastic(host)),
    "Paid-for, then fullest": lambda costs, _end, host: (costs.is_elastic(host), host.free),
    "Paid-for, then oldest": lambda costs, _end, host: (costs.is_elastic(host), host.node.created_at),
    "Paid-for, then least prolonged": lambda costs, end, host: (
        costs.is_elastic(host),
        costs.added_cost(host, end),
        host.free,
    ),
    "In use": None,
}


def ranking_by(rule: Rule) -> Callable[..., Ranking]:
    return lambda costs, _hosts, _units, end: partial(rule, costs, end)


def means(results: Sequence[Result]) -> str:
    hours = statistics.fmean(each.elastic_node_hours for each in results)
    return f"{hours:9.1f} {statistics.fmean(each.waits.mean for each in results):5.2f}"


def main() -> None:
    config, trace = parse(burst_stack()), given_or_generated()
    sets = [[trace], [delayed(trace, seed) for seed in SEEDS], [generated(seed) for seed in SEEDS]]
    print("Node-hours and mean wait in minutes:  the trace  it, delayed at random  generated traces")
    for name, rule in RULES.items():
        with mock.patch.object(NodeCosts, "ranking", ranking_by(rule) if rule else NodeCosts.ranking):
            results = [[simulate(config, each, OPTIONS) for each in traces] for traces in sets]
        print(f"{name:32}", *map(means, results), f"({results[0][0].pools[0].launches} launches)", flush=True)
    bounds = (statistics.fmean(each.least_node_hours for each in found) for found in results)
    print(f"{'The bound':32}", *(f"{each:9.1f}      " for each in bounds))


if __name__ == "__main__":
    main()
