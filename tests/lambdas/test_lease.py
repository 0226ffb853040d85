"""The lease item outlives an upgrade, so its stored keys may not change."""

import json
from dataclasses import asdict

from gpufleet.lambdas.reconciler import lease
from gpufleet.spec import tables
from gpufleet.spec.pool_operations import OperationKind, PoolOperation

from .harness.clock import about
from .harness.world import RECONCILER, pool

# As the first release wrote them.
STATE = {
    "idle_since": {"i-00000000000000001": 1799999000.5},
    "interrupted_at": {"i-00000000000000002": 1799999900.0},
    "failed_launches": {"h100": [1799999800.0, "There is no Spot capacity available."]},
    "block_ends": {"cr-1": 1800090000.0},
    "spot_prices": {"p5.48xlarge": 19.25},
    "priced_at": 1799999700.0,
    "idleness_read_at": 1799999950.0,
    "disks_surveyed_at": 1799990000.0,
    "disks_cursor": {"user_id": {"S": "ann"}, "disk_name": {"S": "default"}},
    "progress": {
        "drain/t4": {"order": 1799999100.0, "at": 1799999940.0, "nodes": {"i-00000000000000003": "busy"}, "missing": 0}
    },
}
DRAIN = '{"kind":"drain","pool":"t4","given_at":1799999100.0,"instances":[],"at_once":1}'
ROLL = '{"kind":"roll","pool":"h100","given_at":1799999200.0,"instances":["i-00000000000000001"],"at_once":2}'
ITEM = {
    "name": {"S": "reconciler"},
    "holder": {"S": "0123456789abcdef0123456789abcdef"},
    "asked": {"N": "41"},
    "hints": {"SS": ["i-00000000000000002"]},
    "notes": {"S": json.dumps(STATE)},
    "drain/t4": {"S": DRAIN},
    "roll/h100": {"S": ROLL},
}


def test_a_lease_of_the_first_release_is_read_completely_and_written_back_alike(region):
    world = region(pool("h100", 1), pool("t4", 1))
    world.db.put_item(TableName=world.settings.names.table(tables.CONTROL.name), Item=ITEM)

    held = world.invoke(RECONCILER, lease.acquire, world.time + 50)

    assert (held.request_count, held.hints) == (41, {"i-00000000000000002"})
    assert STATE.items() <= asdict(held.persisted).items()
    assert held.operations == (
        PoolOperation(OperationKind.DRAIN, "t4", 1799999100.0),
        PoolOperation(OperationKind.ROLL, "h100", 1799999200.0, ("i-00000000000000001",), 2),
    )
    assert [operation.to_json() for operation in held.operations] == [DRAIN, ROLL]

    assert not world.invoke(RECONCILER, lease.release, held)
    stored = world.table(tables.CONTROL)["reconciler"]
    assert STATE.items() <= json.loads(stored["notes"]).items()
    assert (stored["asked"], stored["drain/t4"], stored["roll/h100"]) == (41, DRAIN, ROLL)


def test_a_pass_reports_progress_under_the_keys_that_the_first_release_reads(region):
    world = region(pool("h100", 1), pool("t4", 1))
    item = {key: ITEM[key] for key in ("name", "drain/t4")}
    world.db.put_item(TableName=world.settings.names.table(tables.CONTROL.name), Item=item)
    world.settle()

    assert json.loads(world.table(tables.CONTROL)["reconciler"]["notes"])["progress"] == {
        "drain/t4": {
            "order": 1799999100.0,
            "at": about(world.time),
            "nodes": {"i-00000000000000002": "empty"},
            "missing": 0,
        }
    }
