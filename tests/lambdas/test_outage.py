"""What users send while DynamoDB is down takes effect afterwards."""

from contextlib import suppress

import pytest
from botocore.exceptions import BotoCoreError, ClientError

from gpufleet.lambdas.times import HOUR, epoch

from .harness.world import pool


def put(world, key, **fields):
    world.queue.put(world.record({"reservation_id": key, "user_id": "ann", "version": "0.7.16", **fields}))


def run_for(world, minutes):
    """A pass runs each minute, and comes before the queue's deliveries."""
    end = world.time + 60 * minutes
    while (began := world.time) < end:
        with suppress(BotoCoreError, ClientError):
            world.tick({"ids": [key for wake in world.wakes for key in wake.get("ids", ())]})
        world.machines.run_pods()
        for second in (30, 60):
            world.queue.poll()
            world.time = max(world.time, began + second)


@pytest.mark.parametrize("failure", ["down", "silent"])
def test_an_extension_and_a_cancellation_sent_during_a_ten_minute_outage_hold(region, failure):
    world = region(pool("h100", 1))
    extended, lapsed, cancelled = (world.reserve(duration_hours=hours) for hours in (0.1, 0.1, 2))
    expiry = epoch(world.row(extended)["expires_at"])
    getattr(world, failure).add("dynamodb")
    put(world, extended, action="extend_reservation", extension_hours=1)
    put(world, cancelled, type="cancellation")
    run_for(world, 10)
    getattr(world, failure).clear()
    run_for(world, 5)

    assert world.status(extended, lapsed, cancelled) == "active expired cancelled"
    assert epoch(world.desired(extended).expires_at) == pytest.approx(expiry + HOUR, abs=0.01)
    assert world.queue.dead_letters == []


def test_a_group_whose_last_request_was_delayed_by_an_outage_starts(region):
    world = region(pool("h100", 2))
    first, second = world.group(2)
    world.send(first)
    world.down.add("dynamodb")
    world.queue.put(world.record(second))
    run_for(world, 11)
    world.down.clear()
    run_for(world, 3)

    assert world.status(first["reservation_id"], second["reservation_id"]) == "active active"


def test_a_message_that_never_succeeds_delays_an_expiry_by_minutes_and_only_after_an_outage(region):
    world = region(pool("h100", 1))
    early, late = world.reserve(duration_hours=0.1), world.reserve(duration_hours=0.25)
    world.queue.put(world.record(world.request()))
    world.queue.poll = lambda: None
    world.time += 600
    run_for(world, 3.5)
    assert world.status(early) == "active"
    run_for(world, 1.5)
    assert world.status(early, late) == "expired active"
    run_for(world, 2.5)
    assert world.status(late) == "expired"
