"""Pods, rows and nodes as gpu-dev's backend leaves them running."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from gpufleet.lambdas.clients.dynamo import encode
from gpufleet.lambdas.times import HOUR
from gpufleet.spec import names
from gpufleet.spec.settings import Market

from .harness import homes
from .harness.machines import NODES, PODS, node_object
from .harness.world import _client, pool

OLD = "0ddba11a-0000-4000-8000-000000000001"
ROUTE = {"ssh_command": "ssh dev@calm-otter.dev.example.com", "fqdn": "calm-otter.dev.example.com"}


def as_gpu_dev_made_it(world, node):
    own = (names.POOL_LABEL, names.MARKET_LABEL, names.CAPACITY_LABEL)
    labels = {key: value for key, value in labels_of(world, node).items() if key not in own}
    patch = [{"op": "replace", "path": "/metadata/labels", "value": labels}]
    world.machines._kubernetes("PATCH", f"{NODES}/{node}", {}, patch)


def labels_of(world, node):
    return world.machines._kubernetes("GET", f"{NODES}/{node}", {})["metadata"]["labels"]


def old_pod(world, name, node, app="gpu-dev-pod", wants=None):
    wants = {names.GPU_RESOURCE: "1"} if wants is None else wants
    container = {"name": "gpu-dev", "image": "old", "resources": {"requests": wants, "limits": wants}}
    there = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": there}}
    pod = {
        "metadata": {"name": name, "labels": {"app": app, "reservation": name}},
        "spec": {"nodeName": node, "affinity": affinity, "containers": [container]},
    }
    world.machines._kubernetes("POST", PODS, {}, pod)
    world.machines.run_pods()


def old_row(world, pod, status="active", **more):
    def naive(offset):
        return datetime.fromtimestamp(world.time + offset, UTC).replace(tzinfo=None).isoformat()

    row = {"reservation_id": OLD, "user_id": "ann", "github_user": "ann", "status": status, "pod_name": pod}
    row |= {"gpu_type": "Unknown", "gpu_count": 1, "duration_hours": 2, "created_at": naive(-600), "node_port": 30022}
    row |= {"launched_at": naive(0), "expires_at": naive(2 * HOUR), **ROUTE} if status == "active" else {}
    _client("dynamodb", None).put_item(TableName="pytorch-gpu-dev-reservations", Item=encode(row | more)["M"])


def running(world):
    return {pod["metadata"]["name"] for pod in world.machines.pods()}


@pytest.fixture
def world(region):
    world = region(pool("h100", 1))
    as_gpu_dev_made_it(world, "h100-001")
    old_pod(world, "gpu-dev-0ddba11a", "h100-001")
    return world


def test_a_live_reservation_keeps_its_route_and_expires_when_it_was_promised_to(world):
    jupyter = {"jupyter_enabled": True, "jupyter_url": "https://calm-otter.dev.example.com", "jupyter_port": 30888}
    old_row(world, "gpu-dev-0ddba11a", **jupyter)
    before = world.row(OLD)
    world.wait(hours=1, minutes=50)
    after = world.row(OLD)
    assert {key for key in before if before[key] != after[key]} == {"gpu_type"}
    assert (after["gpu_type"], world.availability()["available_gpus"]) == ("h100", 7)
    assert "Ends within 15 minutes" in after["warning"]
    world.wait(minutes=11, seconds=59)
    assert (world.status(OLD), running(world)) == ("active", {"gpu-dev-0ddba11a"})
    world.wait(seconds=2)
    assert (world.status(OLD), running(world)) == ("expired", set())


def test_an_inherited_reservation_can_be_extended_and_explains_unsupported_actions(world):
    old_row(world, "gpu-dev-0ddba11a")
    world.settle()
    world.act(OLD, action="extend_reservation", extension_hours=1)
    world.act(OLD, action="add_user", github_username="bob")
    world.act(OLD, action="enable_jupyter")
    row = world.row(OLD)
    assert "only be extended or cancelled" in row["add_user_error"]
    assert (row["jupyter_error"], row.get("jupyter_enabled")) == (row["add_user_error"], None)
    world.wait(hours=2, minutes=59)
    assert world.status(OLD) == "active"


def test_a_cancellation_that_waited_out_the_cut_over_removes_the_pod(world):
    old_row(world, "gpu-dev-0ddba11a")
    world.cancel(OLD)
    world.settle()
    assert (world.status(OLD), running(world)) == ("cancelled", set())


def test_the_disk_of_an_inherited_reservation_keeps_its_count_and_a_clone_says_what_it_waits_for(world):
    tags = {"gpu-dev-user": "ann", "disk_name": "work"}
    old_row(world, "gpu-dev-0ddba11a", disk_name="work")
    homes.put_disk(world, "work", size_gb=1024, snapshot_count=1, in_use=True, attached_to_reservation=OLD)
    source = world.storage.add_snapshot(tags, ("old",))
    world.time += 1
    world.storage.add_volume(tags, ("old", "today"), SnapshotId=source)
    homes.command(world, "clone_disk", source_disk="work", target_disk="copy")
    key = homes.reserve(world, "copy")
    assert homes.disks(world)["work"]["snapshot_count"] == 1
    assert "reservation that must end first" in world.row(key)["current_detailed_status"]

    world.cancel(OLD)
    for _ in range(8):
        homes.step(world)
    assert homes.volume(world, key)["data"] == ("old", "today")


def test_old_warm_pods_go_and_a_claimed_pod_with_no_row_stays(world):
    old_pod(world, "gpu-dev-warm-1", "h100-001", "gpu-dev-warm")
    old_pod(world, "half-claimed", "h100-001", "gpu-dev-warm")
    old_row(world, "half-claimed")
    world.settle()
    assert running(world) == {"gpu-dev-0ddba11a", "half-claimed"}


@pytest.mark.parametrize("status", ["preparing", "queued"])
def test_an_interrupted_start_begins_again_with_its_owners_keys(world, status):
    old_row(world, "gpu-dev-0ddba11a", status, gpu_type="h100", node_name="h100-001")
    world.settle()
    assert world.status(OLD) == "active"
    assert world.desired(OLD).keys
    assert running(world) == {world.row(OLD)["pod_name"]} != {"gpu-dev-0ddba11a"}


def test_an_old_node_serves_new_work_and_is_kept_while_an_old_pod_without_gpus_is_on_it(region):
    world = region(pool("cpu-x86", (0, 2)))
    world.machines.desired["cpu-x86"] = 1
    world.boot()
    as_gpu_dev_made_it(world, "cpu-x86-001")
    old_pod(world, "gpu-dev-0ddba11a", "cpu-x86-001", wants={})
    old_row(world, "gpu-dev-0ddba11a", gpu_count=0)
    world.settle()
    world.wait(hours=1)
    assert (world.machines.terminated, labels_of(world, "cpu-x86-001")[names.POOL_LABEL]) == ([], "cpu-x86")
    world.cancel(OLD)
    assert world.row(world.reserve("bob", "cpu-x86", 0))["node_name"] == "cpu-x86-001"


def test_an_old_node_that_is_labelled_with_its_groups_name_serves_its_pools_type(region):
    world = region(pool("h100", 1))
    as_gpu_dev_made_it(world, "h100-001")
    world.kubernetes("PATCH", f"{NODES}/h100-001", {}, {"metadata": {"labels": {names.GPU_TYPE_LABEL: "h100-az2"}}})

    assert world.status(world.reserve("bob", "h100", 8)) == "active"


def test_a_node_of_a_group_that_was_left_behind_takes_work_and_is_never_scaled_in(region):
    world = region(pool("h100", (0, 1)))
    node = node_object(pool("h100", 1), 99, "us-east-2a")
    world.kubernetes("POST", NODES, {}, node)
    as_gpu_dev_made_it(world, name := node["metadata"]["name"])
    world.wait(hours=2)

    assert world.row(world.reserve("bob", "h100", 8))["node_name"] == name
    assert (names.POOL_LABEL in labels_of(world, name), world.machines.desired["h100"]) == (False, 0)


@pytest.mark.parametrize("state", ["active", "scheduled"])
def test_an_old_node_of_a_blocks_pool_is_not_terminated_as_outside_the_block(region, state):
    world = region(replace(pool("h100", (0, 1), market=Market.CAPACITY_BLOCK), reservation_id="cr-00000001"))
    world.machines.blocks["cr-00000001"] = (state, world.time + 48 * HOUR)
    world.machines.desired["h100"] = 1
    world.machines.launch()
    world.machines.join()
    as_gpu_dev_made_it(world, "h100-001")
    world.settle()
    world.wait(hours=1)
    assert (world.machines.terminated, world.availability()["available_gpus"]) == ([], 8)
    assert (names.CAPACITY_LABEL in labels_of(world, "h100-001")) == (state == "active")
