"""Two drivers and their runner sets. The sandbox's charts are empty, so the test plays the controller."""

import base64
import gzip
import json
import re
from pathlib import Path

import pytest

from gpufleet.sandbox.kubernetes.api import ApiError
from gpufleet.sandbox.project import PRIVATE_KEY
from gpufleet.spec import drivers, names, runners

pytestmark = [pytest.mark.tools, pytest.mark.xdist_group("team")]

NAMESPACE = f"/api/v1/namespaces/{runners.NAMESPACE}"


def stack(_folder):
    pools = {
        "a100": {"type": "a100", "size": {"max": 1}, "driver": "earliest"},
        "rtxpro6000": {"type": "rtxpro6000", "size": {"max": 1}, "driver": "latest", "assumeOffered": True},
    }
    sets = {name: {"pool": name, "region": "us-east-2", "gpus": 2} for name in pools}
    app = {"url": "https://github.invalid/team", "appId": 1, "installationId": 2, "privateKey": {"secure": "v1:x:y"}}
    return {"regions": {"us-east-2": {"pools": pools}}, "runners": {**app, "sets": sets}}


def runner_pod(kubernetes, runner_set, name):
    """From the values that Helm stored for the release."""
    stored = kubernetes.get(f"{NAMESPACE}/secrets/sh.helm.release.v1.{runner_set}.v1")["data"]["release"]
    template = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(stored))))["config"]["template"]
    return {"metadata": {**template["metadata"], "name": name}, "spec": template["spec"]}


def test_a_pool_at_zero_is_offered_in_the_clients_menu_with_the_time_to_start_a_node(team, user, client, eventually):
    ann = user("ann")

    def menu():
        team.fire_schedules("us-east-2")
        shown = ann.run(client / "python", Path(__file__).with_name("count_menu.py"), "a100", "8")
        return re.search(r"8 GPUs \(single node\)  \[available in [456]min\]", shown) and shown

    assert re.search(r"16 GPUs .*\[unavailable now\]", eventually(menu))


def test_a_pending_runner_grows_its_pool_and_runs_on_the_driver_that_the_matrix_names(team, eventually):
    def pod(name):
        return kubernetes.get(f"{NAMESPACE}/pods/{name}")

    def instances(pool):
        found = team.client("autoscaling", "us-east-2").describe_auto_scaling_groups(
            AutoScalingGroupNames=[names.Names().group(pool)]
        )
        return found["AutoScalingGroups"][0]["Instances"]

    def after_a_pass(check):
        return eventually(lambda: not team.fire_schedules("us-east-2") and check())

    def free(gpu_type):
        table = team.client("dynamodb", "us-east-2")
        item = table.get_item(TableName=names.Names().table("gpu-availability"), Key={"gpu_type": {"S": gpu_type}})
        return int(item["Item"]["available_gpus"]["N"])

    kubernetes = team.kubernetes("us-east-2")
    matrix = json.loads(team.run(["pulumi", "stack", "output", "runnerMatrix", "--json"]).stdout)["include"]
    assert len({row["driver"] for row in matrix}) == 2
    assert instances("a100") == instances("rtxpro6000") == []

    # Half of an rtxpro6000 node is one job's worth, so the second of that set waits.
    jobs = {"a100-1": "a100", "rtxpro6000-1": "rtxpro6000", "rtxpro6000-2": "rtxpro6000"}
    for name, runner_set in jobs.items():
        made = kubernetes.create(f"{NAMESPACE}/pods", runner_pod(kubernetes, runner_set, name))
        assert made["status"]["conditions"][0]["reason"] == "SchedulingGated"
    for row in matrix:
        job = f"{row['runner']}-1"
        after_a_pass(lambda job=job: pod(job)["status"]["phase"] == "Running")
        labels = kubernetes.get(f"/api/v1/nodes/{pod(job)['spec']['nodeName']}")["metadata"]["labels"]
        assert labels[drivers.DRIVER_LABEL] == row["driver"]
        assert labels[drivers.CAPABILITY_LABEL] == row["computeCapability"]
    after_a_pass(lambda: (free("a100"), free("rtxpro6000")) == (6, 2))
    assert [each["ProtectedFromScaleIn"] for each in instances("a100")] == [True]
    assert pod("rtxpro6000-2")["spec"]["schedulingGates"]

    kubernetes.delete(f"{NAMESPACE}/pods/rtxpro6000-1")
    after_a_pass(lambda: pod("rtxpro6000-2")["status"]["phase"] == "Running")
    kubernetes.delete(f"{NAMESPACE}/pods")


def test_the_cluster_refuses_a_runner_the_nodes_files(team):
    kubernetes = team.kubernetes("us-east-2")
    pod = runner_pod(kubernetes, "a100", "with-trees")
    pod["spec"]["volumes"].append({"name": "trees", "hostPath": {"path": "/mnt"}})
    with pytest.raises(ApiError, match="hostPath"):
        kubernetes.create(f"{NAMESPACE}/pods?dryRun=All", pod)


def test_the_apps_key_reaches_the_cluster_and_is_encrypted_in_the_state(team):
    held = team.kubernetes("us-east-2").get(f"{NAMESPACE}/secrets/github-app")["data"]["github_app_private_key"]
    assert base64.b64decode(held).decode() == PRIVATE_KEY
    state = team.run(["pulumi", "stack", "export"]).stdout
    assert "github-app" in state and PRIVATE_KEY.splitlines()[1] not in state and held not in state
