import json
from dataclasses import replace

import pytest

from gpufleet.lambdas.clients.kubernetes import KubernetesError
from gpufleet.lambdas.reservations.record import Reservation, Status
from gpufleet.lambdas.times import HOUR, epoch
from gpufleet.spec import podstate

from .harness.clock import about
from .harness.machines import NODES, PODS
from .harness.world import RECONCILER, pool

TABLE = "pytorch-gpu-dev-reservations"


@pytest.fixture
def world(region):
    return region(pool("h100", 2))


def preparing(world, **more):
    message = world.request(**more)
    world.send(message)
    world.run_wakes()
    return message["reservation_id"]


def test_warnings_come_before_the_end_and_an_extension_clears_them(world):
    key = world.reserve(duration_hours=1)
    seen = []
    for minutes in (29, 2, 15, 10):
        world.wait(minutes=minutes)
        seen.append(world.row(key).get("warning", "")[:22])
    assert seen == ["", "Ends within 30 minutes", "Ends within 15 minutes", "Ends within 5 minutes,"]

    world.act(key, type="extend", extend_hours=1)
    world.settle()
    assert (world.desired(key).warning, world.row(key).get("warning")) == ("", None)

    world.wait(minutes=65)
    assert world.status(key) == "active"
    world.wait(minutes=1.1)
    assert (world.status(key), world.machines.pods()) == ("expired", [])
    assert world.row(key)["status_history"][-1]["message"] == "Its time is up."


def test_a_request_is_not_kept_waiting_for_ever(world):
    key = world.reserve(node_labels={"nvidia.com/gpu.product": "NVIDIA-H100-NVL"})
    world.wait(hours=48.1)

    assert world.status(key) == "cancelled"


def test_a_start_shows_its_error_and_fails_after_an_hour(world):
    key = preparing(world)
    world.machines.run_pods(ready=False)
    waiting = {"reason": "ImagePullBackOff", "message": "no such image"}
    world.machines.set_status(world.row(key)["pod_name"], containerStatuses=[{"state": {"waiting": waiting}}])
    world.tick()
    assert world.row(key)["current_detailed_status"] == "ImagePullBackOff: no such image"

    world.time += HOUR + 1
    world.tick()
    assert world.row(key)["failure_reason"] == "The pod was not ready after an hour. no such image"
    assert world.owned() == {}


@pytest.mark.tools
def test_a_pod_that_the_cluster_refuses_is_explained_on_the_row(real_region):
    world = real_region(pool("h100", 1), dev_images={"x86_64": ""})

    line = world.row(preparing(world))["current_detailed_status"]

    assert line.startswith("Cannot create the pod yet. Kubernetes answered 422: Pod ")
    assert "image: Required value" in line


def test_a_pod_that_keeps_crashing_fails_with_its_log(world):
    key = preparing(world)
    world.machines.run_pods(ready=False)
    world.machines.set_status(world.row(key)["pod_name"], containerStatuses=[{"restartCount": 5}])
    world.tick()

    assert (world.status(key), world.row(key)["pod_logs"]) == ("failed", "the agent's last words\n")


def test_a_pod_that_is_never_scheduled_is_tried_elsewhere_three_times(world):
    key = preparing(world)
    tried = []
    while world.status(key) == "preparing":
        tried.append(world.row(key)["node_name"])
        world.time += 200
        world.tick()

    assert (tried, world.status(key), world.owned()) == (["h100-001", "h100-002", "h100-001"], "failed", {})


def test_each_way_of_losing_a_pod_has_its_reason(world):
    deleted, evicted, lost = (world.reserve(gpu_count=count) for count in (4, 4, 8))
    world.kubernetes("DELETE", f"{PODS}/{world.row(deleted)['pod_name']}", {}, {})
    world.machines.set_status(world.row(evicted)["pod_name"], phase="Failed", message="The node was low on disk.")
    world.machines.terminate(world.machines.instance_of("h100-002"))
    world.settle()

    assert [(world.status(key), world.row(key)["failure_reason"]) for key in (deleted, evicted, lost)] == [
        ("expired", "The pod was deleted."),
        ("failed", "The pod ended. The node was low on disk."),
        ("failed", "Its machine, h100-002, is gone."),
    ]
    assert world.machines.pods() == []


@pytest.mark.parametrize(
    ("kubelet_says", "reason"),
    [
        (
            "Pod ephemeral local storage usage exceeds the total limit of containers 3089Gi. ",
            "The pod was ended for writing more than its share of the machine's disk, 3089 GiB.",
        ),
        (
            'Container gpu-dev exceeded its local ephemeral storage limit "3089Gi". ',
            "The pod was ended for writing more than its share of the machine's disk, 3089 GiB.",
        ),
        (
            "The node was low on resource: ephemeral-storage. Threshold quantity: 32212254720, available: 1Gi. ",
            "A disk of the machine was nearly full, and the pod was ended to free space.",
        ),
        ("The node was low on resource: memory. ", "The pod ended. The node was low on resource: memory."),
    ],
)
def test_an_eviction_for_disk_space_says_whose_disk_was_full(world, kubelet_says, reason):
    key = world.reserve(gpu_count=1)
    world.machines.set_status(world.row(key)["pod_name"], phase="Failed", reason="Evicted", message=kubelet_says)
    world.settle()

    assert (world.status(key), world.row(key)["failure_reason"][: len(reason)]) == ("failed", reason)


@pytest.mark.parametrize("image", [{}, {"dockerimage": "ubuntu:24.04", "preserve_entrypoint": True}])
def test_an_eviction_that_only_an_event_records_is_not_taken_for_success(world, image):
    evicted, other = (world.reserve(gpu_count=1, **image) for _ in range(2))
    pods = {key: world.owned()[world.row(key)["pod_name"]]["metadata"] for key in (evicted, other)}
    for key, reason, message in (
        (evicted, "Pulled", "Image is present"),
        (other, "Killing", "Stopping container"),
        (evicted, "Evicted", "Pod ephemeral local storage usage exceeds the total limit of containers 3089Gi. "),
    ):
        event = {"metadata": {"name": reason[::-1]}, "involvedObject": pods[key], "reason": reason, "message": message}
        world.kubernetes("POST", "/api/v1/namespaces/gpu-dev/events", {}, event)
        world.machines.set_status(pods[key]["name"], phase="Succeeded")
    world.settle()

    assert world.status(evicted) == "failed"
    assert "more than its share of the machine's disk" in world.row(evicted)["failure_reason"]
    assert world.row(other)["failure_reason"] == ("Its image's command has finished." if image else "The pod ended.")


def test_a_restart_an_unready_node_and_running_out_of_memory_end_nothing(world):
    key = world.reserve()
    killed = {
        "restartCount": 9,
        "lastState": {"terminated": {"reason": "OOMKilled", "finishedAt": "2027-01-15T08:00:00Z"}},
    }
    world.machines.set_status(world.row(key)["pod_name"], conditions=[], containerStatuses=[killed])
    world.kubernetes("PATCH", f"{NODES}/h100-001/status", {}, {"status": {"conditions": []}})
    world.wait(minutes=20)
    world.wait(minutes=20)

    assert (world.status(key), world.row(key)["oom_count"], len(world.owned())) == ("active", 1, 1)


def test_the_ssh_command_follows_a_pod_to_its_new_address(world):
    key = world.reserve()
    world.machines.set_status(world.row(key)["pod_name"], podIP="10.9.9.9")
    world.tick()

    assert world.row(key)["ssh_command"].endswith("dev@10.9.9.9")


def test_while_the_cluster_cannot_be_read_nothing_changes(world):
    key = world.reserve(gpu_count=8, duration_hours=1)
    before = world.rows(), world.availability(), world.machines.pods()
    world.time += 2 * HOUR
    world.down.add("kubernetes")
    with pytest.raises(KubernetesError):
        world.tick()
    assert (world.rows(), world.availability(), world.machines.pods()) == before

    world.down.clear()
    world.tick()
    assert world.status(key) == "expired"


def test_reservations_are_served_while_auto_scaling_cannot_be_read(world):
    world.down.add("autoscaling")

    assert world.status(preparing(world)) == "preparing"


def test_an_unreadable_row_stops_nothing_else_and_keeps_its_pod(world):
    broken, sound = world.reserve(), world.reserve()
    item = world.db.get_item(TableName=TABLE, Key={"reservation_id": {"S": broken}})["Item"]
    world.db.put_item(TableName=TABLE, Item=item | {"expires_at": {"S": "soon"}})
    world.time += 3 * HOUR

    for _ in range(2):
        assert [run.errors for run in world.tick()] == [[f"read {broken}"]]
        world.machines.run_pods()
    assert (world.status(sound), list(world.owned())) == ("expired", [world.row(broken)["pod_name"]])


def test_history_adds_nothing_to_a_pass_and_every_page_of_live_rows_is_served(world):
    def cost():
        world.time += 60
        world.calls.clear()
        world.tick()
        return list(world.calls)

    def put(number, status):
        row = Reservation(
            f"{number:08}", "ann", status, world.time, "h100", 1, name="x" * 10_000 * (status is Status.QUEUED)
        )
        world.db.put_item(TableName=TABLE, Item=replace(row, created_at=0).to_item())

    world.tick()
    idle = cost()
    for number in range(300):
        put(number, Status.EXPIRED)
    assert cost() == idle

    for number in range(300, 410):
        put(number, Status.QUEUED)
    assert [call.name for call in cost()].count("Query") > [call.name for call in idle].count("Query")
    assert {row["status"] for row in world.rows().values()} == {"expired", "cancelled"}


def test_follow_ups_last_a_minute_and_do_not_multiply(world):
    preparing(world)
    world.tick()
    assert len(world.delayed) == 2
    waited = passes = 0
    while world.delayed:
        delay, body = world.delayed.pop(0)
        world.send(body, user="reconciler")
        if world.tick(world.wakes.pop()):
            waited, passes = waited + delay, passes + 1

    assert waited == 60 and passes < 16


def test_a_wake_up_during_a_pass_is_served_by_that_same_run(world):
    message = world.request()
    world.inject(RECONCILER, 9, lambda: (world.send(message), world.run_wakes()))

    assert len(world.tick()) == 2
    assert world.status(message["reservation_id"]) == "preparing"


def test_a_slow_pass_stops_in_time_and_leaves_the_rest_to_the_next(world):
    key = world.reserve(duration_hours=1)
    world.time += 2 * HOUR
    world.inject(RECONCILER, 4, lambda: setattr(world, "time", world.time + 40))
    world.tick()
    assert world.status(key) == "active"

    world.tick({name: value for name, value in json.loads(world.delayed[-1][1]).items() if name != "action"})
    assert epoch(world.row(key)["reservation_ended"]) == about(world.time)


@pytest.mark.parametrize("damaged", ["{", "[]", "{}"])
def test_an_ended_reservations_pod_is_deleted_even_if_its_state_cannot_be_read(world, damaged):
    key = world.reserve()
    edit = {"metadata": {"annotations": {podstate.DESIRED_ANNOTATION: damaged}}}
    world.cancel(key)
    world.kubernetes("PATCH", f"{PODS}/{world.row(key)['pod_name']}", {}, edit)
    world.settle()

    assert world.owned() == {}
