import itertools
import json

import pytest

from gpufleet.lambdas.pods.objects import UNCONFIRMED_ANNOTATION
from gpufleet.spec import podstate

from .harness.machines import NODES, PODS
from .harness.world import RECONCILER, key_of, pool


@pytest.fixture
def world(region):
    return region(pool("h100", 1), warm={"h100": 1})


def delivered(world, pod):
    return podstate.DesiredState.from_json(world.machines.delivered[pod])


def follow_up(world):
    """Lets the kubelet act, then runs the pass that the last one asked for."""
    world.machines.run_pods()
    delay, message = world.delayed.pop()
    world.delayed.clear()
    world.time += delay
    world.tick(json.loads(message))


def test_a_claim_that_the_kubelet_loses_is_written_again_until_the_agent_confirms_it(world):
    (pod,) = world.warm()
    world.post(world.request())
    world.run_wakes()
    for _ in range(3):
        world.machines.losing.add(pod)
        follow_up(world)
        assert delivered(world, pod) is None

    follow_up(world)

    assert delivered(world, pod).keys == (key_of("ann"),)
    world.calls.clear()
    world.delayed.clear()
    world.wait(minutes=1)
    assert not world.delayed
    assert not {"patch pods", "get pods/log"} & {call.name for call in world.calls}


def test_the_confirmation_of_an_earlier_state_does_not_count_for_a_later_one(world):
    key = world.reserve()
    pod = world.row(key)["pod_name"]
    world.act(key, action="add_user", github_username="bob")
    world.run_wakes()
    world.machines.losing.add(pod)
    follow_up(world)
    assert key_of("bob") not in delivered(world, pod).keys

    follow_up(world)

    assert key_of("bob") in delivered(world, pod).keys


def test_an_agent_that_never_confirms_stops_causing_extra_passes(world):
    (pod,) = world.warm()
    world.machines.confirmation = lambda _pod: ""
    world.post(world.request())
    world.settle()
    assert world.delayed

    world.delayed.clear()
    world.wait(minutes=2)

    assert not world.delayed
    assert UNCONFIRMED_ANNOTATION in world.owned()[pod]["metadata"]["annotations"]


def test_no_pass_waits_for_the_log_of_an_unreachable_node(world):
    world.post(world.request())
    status = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    world.kubernetes("PATCH", f"{NODES}/h100-001/status", {}, {"status": status})
    world.calls.clear()

    world.run_wakes()

    assert "get pods/log" not in {call.name for call in world.calls}


def test_a_pod_from_an_earlier_release_is_left_alone_once_its_kubelet_has_looked_again(world):
    (pod,) = world.warm()
    (main,) = world.warm()[pod]["spec"]["containers"]
    main["env"] = [each for each in main["env"] if each["name"] != podstate.GRACE_VARIABLE]
    world.kubernetes("PATCH", f"{PODS}/{pod}", {}, {"spec": {"containers": [main]}})
    world.machines.confirmation = lambda _pod: ""
    world.machines.losing.add(pod)
    world.post(world.request())
    world.settle()
    follow_up(world)
    follow_up(world)
    assert delivered(world, pod).keys == (key_of("ann"),)
    world.wait(minutes=2)

    world.calls.clear()
    world.wait(minutes=1)

    assert not {"patch pods", "get pods/log"} & {call.name for call in world.calls}


def test_a_pass_that_lists_the_pods_just_before_the_claim_that_woke_it_looks_again(region):
    """The wake-up is sent beside the claim's patch, so no other follows."""
    straddled = 0
    for call in itertools.count(1):
        # On a full node, no new warm pod causes a further pass.
        world = region(pool("h100", 1), warm={"h100": 8})
        message = world.request()
        world.delayed.clear()
        world.inject(RECONCILER, call, lambda world=world, message=message: world.post(message))

        (run,) = world.tick({"ids": [message["reservation_id"]]})

        if not (row := run.snapshot.rows.get(message["reservation_id"])):
            break
        straddled += run.snapshot.pod_of(row).warm
        assert world.delayed
    assert straddled
