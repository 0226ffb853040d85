"""A deployment that OpenTofu made, with someone at work in it, is taken over by the real engine."""

import importlib.util
import json
import re
import shutil
import sys
import time
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from boto3.dynamodb.types import TypeSerializer

from gpufleet.awsclient.session import OperationError
from gpufleet.components.adoption.steps import PreparationProvider
from gpufleet.ops.adopt.stack import adopt
from gpufleet.ops.adopt.state import AdoptionError, read
from gpufleet.sandbox.sandbox import Sandbox
from gpufleet.sandbox.update import SKIP_CHECKPOINTS

pytestmark = pytest.mark.tools

_spec = importlib.util.spec_from_file_location("old_backend", Path(__file__).with_name("old_backend.py"))
old = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(old)

GPUFLEET = Path(sys.executable).with_name("gpufleet")
P, PODS = "pytorch-gpu-dev", "/api/v1/namespaces/gpu-dev/pods"
USERS = "arn:aws:iam::123456789012:role/researcher"
LIVE, HISTORY = "0ddba11a-0000-4000-8000-000000000001", "0ddba11b-0000-4000-8000-000000000002"
BACK = r"aws_(lambda|cloudwatch_event|sqs_queue|autoscaling_group)|aws_dynamodb_table.ssh"
OLD_HOME = Path(__file__).parents[1] / "images/agent/old_home"
TABLES = ("reservations", "disks", "ssh-domain-mappings")


class Move:
    def __init__(self, box, folder, eventually):
        self.box, self.folder, self.eventually = box, folder, eventually
        self.tofu, self.file = old.Tofu(box, folder / "old"), folder / "Pulumi.adopted.yaml"

    def aws(self, service):
        return self.box.client(service, old.REGION)

    def put(self, table, **row):
        self.aws("dynamodb").put_item(TableName=f"{P}-{table}", Item=TypeSerializer().serialize(row)["M"])

    def rows(self, table):
        return self.aws("dynamodb").scan(TableName=f"{P}-{table}")["Items"]

    def row(self, key):
        return next(row for row in self.rows("reservations") if row["reservation_id"]["S"] == key)

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.box.kubernetes(old.REGION).items(PODS)}

    def instances(self):
        groups = self.aws("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"]
        return {group["AutoScalingGroupName"]: [each["InstanceId"] for each in group["Instances"]] for group in groups}

    def pulumi(self, *arguments):
        done = self.box.run(["pulumi", *arguments, "--non-interactive"], env=SKIP_CHECKPOINTS, timeout=1500)
        assert done.returncode == 0, done.stdout.partition('"diagnostics"')[2] + done.stderr
        return json.loads(done.stdout)

    def start_work(self):
        cluster, now = self.box.kubernetes(old.REGION), datetime.now(UTC).replace(tzinfo=None)
        (node,) = self.eventually(lambda: cluster.items("/api/v1/nodes?labelSelector=GpuType=t4"))
        for name, app in (("gpu-dev-0ddba11a", "gpu-dev-pod"), ("gpu-dev-warm-1", "gpu-dev-warm")):
            container = {"name": "gpu-dev", "image": "old", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
            spec = {"nodeName": node["metadata"]["name"], "serviceAccountName": "gpu-dev-pod-sa"}
            metadata = {"name": name, "labels": {"app": app, "reservation": name}}
            cluster.create(PODS, {"metadata": metadata, "spec": {**spec, "containers": [container]}})
        end = now + timedelta(hours=2)
        row = {"user_id": "ann", "github_user": "ann", "gpu_type": "t4", "gpu_count": 1, "duration_hours": 2}
        row |= {"created_at": now.isoformat(), "launched_at": now.isoformat(), "expires_at": end.isoformat()}
        route = {"pod_name": "gpu-dev-0ddba11a", "fqdn": "otter.dev.example.com", "ssh_command": "ssh dev@otter"}
        self.put("reservations", reservation_id=LIVE, status="active", **row, **route)
        self.put("reservations", reservation_id=HISTORY, status="expired", **row)
        self.put("disks", user_id="ann", disk_name="work", size_gb=1024, in_use=False, snapshot_count=2)
        self.put("ssh-domain-mappings", domain_name="otter", target_port=30022, expires_at=int(time.time()) + 7200)
        self.save_disk()

    def save_disk(self):
        """Two saves of an old home, and then a scanner's copy of the first."""
        ec2 = self.aws("ec2")
        tags = [{"Key": "gpu-dev-user", "Value": "ann"}, {"Key": "disk_name", "Value": "work"}]
        tagged = {"TagSpecifications": [{"ResourceType": "snapshot", "Tags": tags}]}
        volume = ec2.create_volume(AvailabilityZone=f"{old.REGION}a", Size=1024)["VolumeId"]
        (home := self.box.state.root / "ebs" / volume).mkdir(parents=True)
        for name in ("shell_env", "bashrc", "zshenv"):
            shutil.copy(OLD_HOME / name, home / f".{name}")
        shutil.copy(OLD_HOME / "rc_ext", home / ".bashrc_ext")
        saves = []
        for day in ("monday", "friday"):
            (home / "notes").write_text(day)
            saves.append(ec2.create_snapshot(VolumeId=volume, **tagged)["SnapshotId"])
            time.sleep(1)  # moto's times are whole seconds.
        ec2.copy_snapshot(SourceRegion=old.REGION, SourceSnapshotId=saves[0], **tagged)
        ec2.delete_volume(VolumeId=volume)


@pytest.fixture(scope="module")
def deployed(tmp_path_factory, eventually):
    folder = tmp_path_factory.mktemp("move")
    with Sandbox(folder / "box") as box:
        box.start("123456789012")
        move = Move(box, folder, eventually)
        move.tofu.deploy()
        yield move


@pytest.fixture(scope="module")
def moved(deployed):
    move, box = deployed, deployed.box
    move.start_work()
    move.before = {table: move.rows(table) for table in TABLES}
    move.old_instances, move.old_pod = move.instances(), move.pods()["gpu-dev-0ddba11a"]
    command = [GPUFLEET, "adopt", move.tofu.state, "--stack", move.file, "--admin", old.ADMIN, "--user", USERS]
    move.printed = box.run(command, check=True).stdout
    box.prepare(move.file)
    move.first = move.pulumi("preview", "--json")
    move.up = box.up(move.file)
    move.resources = move.pulumi("stack", "export")["deployment"]["resources"]
    return move


def changed(move, tmp_path, address, **values):
    state = json.loads(move.tofu.state.read_text())
    resource = next(each for each in state["resources"] if f"{each['type']}.{each['name']}" == address)
    resource["instances"][0]["attributes"] |= values
    (path := tmp_path / "changed.json").write_text(json.dumps(state))
    return path


@pytest.mark.parametrize(
    ("address", "field", "value"),
    [
        ("aws_dynamodb_table.disks", "range_key", "name"),
        ("aws_dynamodb_table.disks", "global_secondary_index", [{"name": "ByDay", "hash_key": "day"}]),
        ("aws_efs_file_system.ccache_shared", "encrypted", False),
        ("aws_sqs_queue.gpu_reservation_dlq", "name", "other"),
        ("aws_eks_cluster.gpu_dev_cluster", "encryption_config", [{"resources": ["secrets"]}]),
        ("aws_eks_cluster.gpu_dev_cluster", "version", "1.29"),
    ],
)
def test_what_would_be_replaced_stops_it_and_is_named(deployed, tmp_path, address, field, value):
    with pytest.raises(AdoptionError, match=rf"cannot be adopted as it is:\n  {address}\S*: {field} "):
        adopt([changed(deployed, tmp_path, address, **{field: value})])


def test_show_json_gives_the_same_stack_and_states_of_two_regions_give_one(deployed, tmp_path):
    state, shown, east = deployed.tofu.state, tmp_path / "shown.json", tmp_path / "east.json"
    shown.write_text(deployed.tofu("show", "-json"), encoding="utf-16")
    assert adopt([shown]).stack_file == adopt([state]).stack_file
    east.write_text(
        state.read_text().replace("us-east-2", "us-east-1").replace("use2-", "use1-").replace("cr-0", "cr-1")
    )
    both = adopt([state, east]).settings
    assert (both["primaryRegion"], [each["cidr"] for each in both["regions"].values()]) == (
        "us-east-2",
        ["10.0.0.0/16"] * 2,
    )
    with pytest.raises(AdoptionError, match="second state of us-east-2"):
        adopt([state, shown])


@pytest.mark.parametrize(
    ("size", "block", "words"), [(0, None, "size of 0 would end some"), (1, "cr-0000dead", "remove capacityBlock")]
)
def test_a_pool_that_would_lose_its_running_nodes_stops_the_update(deployed, monkeypatch, size, block, words):
    for name, value in deployed.box.environment(old.REGION).items():
        if name.startswith("AWS_"):
            monkeypatch.setenv(name, value)
    group, access = f"{P}-gpu-nodes-h100-cr1", {"region": old.REGION, "role": "", "accountId": None}
    with pytest.raises(OperationError, match=words):
        PreparationProvider().run({**access, "groups": {group: size}, "blocks": {group: block}})


def test_every_entry_has_a_fate_and_no_secret_is_written_out(moved):
    listed = [line.strip() for line in moved.printed.splitlines() if line.startswith("    ")]
    assert sorted(listed) == [each for each in moved.tofu("state", "list").split() if not each.startswith("data.")]
    assert "no counterpart" not in moved.printed
    assert old.SECRET in moved.tofu.state.read_text()
    assert old.SECRET not in moved.printed + moved.file.read_text()
    region = yaml.safe_load(moved.file.read_text())["config"]["gpufleet:regions"][old.REGION]
    assert (region["pools"]["h100-mig"]["mig"], region["warmPool"]) == ({"gpus": 8}, {"t4": 1})


def test_nothing_is_replaced_or_deleted_and_the_second_preview_is_empty(moved):
    assert {step["op"] for step in moved.first["steps"]} == {"create", "import", "update"}
    assert "replaced" not in json.dumps(moved.first.get("diagnostics"))
    assert (moved.up.changes.done["replaced"], moved.up.changes.done["deleted"]) == (0, 0)
    assert list(moved.pulumi("preview", "--json")["changeSummary"]) == ["same"]


def test_what_is_listed_as_imported_is_in_the_stack_with_its_physical_id(moved):
    (import_plan,) = adopt([moved.tofu.state]).plans
    imported = [each for each in read(moved.tofu.state) if import_plan.decisions[each.address].fate == "imported"]
    held = [each for each in moved.resources if each.get("importID")]
    assert Counter(each["id"] for each in held) == Counter(each["id"] for each in imported)
    url = next(each for each in imported if each.type == "aws_lambda_function_url")["function_url"]
    assert moved.resources[0]["outputs"]["regions"][old.REGION]["functionUrl"] == url
    (vpc,) = moved.aws("ec2").describe_vpcs(VpcIds=[import_plan.one("aws_vpc", "gpu_dev_vpc")["id"]])["Vpcs"]
    assert {"Key": "Name", "Value": f"{P}-gpu-dev-vpc"} in vpc["Tags"]


def test_rows_nodes_and_the_live_pod_are_as_they_were(moved):
    for table, rows in moved.before.items():
        for row in rows:
            assert any(row.items() <= each.items() for each in moved.rows(table))
    assert moved.instances().items() >= moved.old_instances.items()
    moved.eventually(lambda: "gpu-dev-warm-1" not in moved.pods())
    pod = moved.pods()["gpu-dev-0ddba11a"]
    assert (pod["metadata"]["uid"], pod["spec"]) == (moved.old_pod["metadata"]["uid"], moved.old_pod["spec"])
    assert pod["metadata"]["labels"].items() >= moved.old_pod["metadata"]["labels"].items()
    life = moved.aws("dynamodb").describe_time_to_live(TableName=f"{P}-ssh-domain-mappings")
    assert life["TimeToLiveDescription"]["TimeToLiveStatus"] == "DISABLED"
    assert moved.box.problems() == []


def test_a_mixed_group_becomes_a_pool_with_its_node_and_a_group_of_unknown_machines_is_left_alone(moved):
    groups = moved.aws("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"]
    mixed, left = (next(g for g in groups if g["AutoScalingGroupName"].endswith(end)) for end in ("cpu-az2", "trn"))
    assert (mixed.get("MixedInstancesPolicy"), mixed["LaunchTemplate"]["Version"]) == (None, "$Latest")
    assert "gpufleet:deployment" not in [tag["Key"] for tag in left["Tags"]]
    assert '["trn"] is not adopted: gpufleet has no machine type for trn1.2xlarge' in moved.printed
    nodes = "/api/v1/nodes?labelSelector=GpuType=cpu-x86"
    (node,) = moved.eventually(lambda: moved.box.kubernetes(old.REGION).items(nodes))
    assert node["spec"]["providerID"].endswith(*moved.old_instances[mixed["AutoScalingGroupName"]])


def test_the_old_control_plane_had_stopped_before_the_new_one_began(moved):
    marks = {row["operation_id"]["S"]: float(row["at"]["N"]) for row in moved.rows("operations")}
    assert len(marks) == 3
    functions = [each for each in moved.resources if each["type"] == "aws:lambda/function:Function"]
    began = min(datetime.fromisoformat(each["modified"]) for each in functions if "sweeper" not in each["urn"])
    cut = next(datetime.fromisoformat(each["created"]) for each in moved.resources if each["type"].endswith(":CutOver"))
    assert max(marks.values()) < cut.timestamp() < began.timestamp()
    assert moved.box.fire_schedules() == []
    assert marks == {row["operation_id"]["S"]: float(row["at"]["N"]) for row in moved.rows("operations")}
    functions = moved.aws("lambda")
    mappings = functions.list_event_source_mappings()["EventSourceMappings"]
    assert {each["FunctionArn"].split(":")[6]: each["State"] for each in mappings} == {
        f"{P}-reservation-processor": "Disabled",
        f"{P}-requests": "Enabled",
    }
    limits = [functions.get_function_concurrency(FunctionName=name) for name in sorted(marks)]
    assert [each.get("ReservedConcurrentExecutions") for each in limits] == [0, 0, None]
    role = {"RoleName": f"{P}-prod-reservation-expiry-role", "PolicyName": "gpufleet-cut-over"}
    assert moved.aws("iam").get_role_policy(**role)["PolicyDocument"]["Statement"][0]["Effect"] == "Deny"


def test_an_old_disk_opens_at_its_last_save_and_its_shell_describes_the_new_pod(moved, person):
    ann = person(moved.box, "ann")
    (row,) = ann.reserve("-t t4 -g 1 --disk work")
    assert row["status"] == "active", ann.output
    said = ann.ssh(row, "echo $(cat notes) $GPU_DEV_RESERVATION_ID ${MASTER_ADDR-unset} $MINE")
    assert said.splitlines()[-1] == f"friday {row['reservation_id']} unset kept"
    ann.cli(f"cancel {row['reservation_id'][:8]}")
    moved.eventually(lambda: [each["snapshot_count"]["N"] for each in moved.rows("disks")] == ["3"])


def test_an_old_node_serves_the_client_and_the_way_back_ends_no_node(moved, person):
    bob, box = person(moved.box, f"bob-{uuid.uuid4().hex[:4]}"), moved.box
    (row,) = bob.reserve("-t t4 -g 1 --no-persist")
    assert (row["node_name"], bob.ssh(row, "whoami").split()[-1]) == (moved.old_pod["spec"]["nodeName"], "dev")

    back = [GPUFLEET, "hand-back", moved.file, old.REGION]
    refused = box.run(back)
    assert (refused.returncode, row["reservation_id"][:8] in refused.stderr) == (1, True)
    for each in (bob, person(box, "ann")):
        each.cli("cancel --all --force")
    moved.eventually(lambda: moved.row(LIVE)["status"]["S"] == "cancelled" and "gpu-dev-0ddba11a" not in moved.pods())

    # Or it would wait out the reconciler's 50 s.
    for name in ("reconciler", "requests", "reservation-processor"):
        moved.aws("lambda").update_function_configuration(FunctionName=f"{P}-{name}", Timeout=1)
    (busy,) = moved.old_instances[group := f"{P}-gpu-nodes-t4"]
    scaling = moved.aws("autoscaling")
    scaling.set_instance_protection(AutoScalingGroupName=group, InstanceIds=[busy], ProtectedFromScaleIn=True)
    box.run(back, check=True)
    (found,) = scaling.describe_auto_scaling_instances(InstanceIds=[busy])["AutoScalingInstances"]
    assert not found["ProtectedFromScaleIn"]
    identities = moved.aws("eks").list_pod_identity_associations(clusterName=f"{P}-cluster", namespace="gpu-dev")
    assert identities["associations"] == []
    since, code = time.time(), (moved.tofu.folder / "function.zip").read_bytes()
    moved.aws("lambda").update_function_code(FunctionName=f"{P}-reservation-processor", ZipFile=code)
    targets = [f"-target={each.address}" for each in read(moved.tofu.state) if re.match(BACK, each.address)]
    # Restoring a mixed instances policy would start the group's instance refresh.
    targets.remove('-target=aws_autoscaling_group.gpu_dev_nodes["cpu-az2"]')
    assert "0 destroyed" in moved.tofu("apply", "-auto-approve", "-parallelism=40", *targets)
    for rule in adopt([moved.tofu.state]).settings["regions"][old.REGION]["adopted"]["oldRules"]:
        moved.aws("events").enable_rule(Name=rule)
    assert box.fire_schedules() == []
    assert min(float(row["at"]["N"]) for row in moved.rows("operations")) > since
    assert moved.instances().items() >= moved.old_instances.items()
    assert moved.aws("events").describe_rule(Name=f"{P}-reconciler-schedule")["State"] == "DISABLED"
