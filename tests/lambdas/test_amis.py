import time
from datetime import UTC, datetime, timedelta

import boto3
import pytest
from botocore.exceptions import ClientError
from moto import mock_aws
from moto.ec2.models import ec2_backends

from gpufleet.lambdas import amis
from gpufleet.spec import names

from .harness import iam_mapping, policies
from .harness.machines import aws_error
from .harness.world import ACCOUNT, REGION, session, settings_for

PREFIX = "fleet"


class Account:
    def __init__(self):
        self.ec2 = session().client("ec2")
        self.calls, self.failing, self.error = [], None, "InternalError"
        self.sweeper = boto3.Session("testing", "testing", region_name=REGION)
        self.sweeper._session.register_component("data_loader", session()._session.get_component("data_loader"))
        self.sweeper.events.register("before-parameter-build", self._check)

    def _check(self, model, params, **_):
        settings, tags = settings_for(prefix=PREFIX), ec2_backends[ACCOUNT][REGION].tags
        service = model.service_model.service_name
        call = iam_mapping.Call(ACCOUNT, REGION, service, model.name, params, lambda key: tags.get(key, {}))
        for request in iam_mapping.requests(call):
            assert policies.allowing(policies.statements(settings, "ami-sweeper"), request), request
        self.calls.append(model.name)
        if model.name == self.failing:
            raise aws_error(self.error)

    def image(self, days_old, family="gpu", prefix=PREFIX):
        image_id = self.ec2.register_image(Name=f"{prefix}-{family}-{days_old}")["ImageId"]
        tags = {names.DEPLOYMENT_TAG: prefix, names.AMI_FAMILY_TAG: family}
        self.ec2.create_tags(Resources=[image_id], Tags=[{"Key": key, "Value": value} for key, value in tags.items()])
        ec2_backends[ACCOUNT][REGION].amis[image_id].creation_date = datetime.now(UTC) - timedelta(days_old)
        return image_id

    def template(self, *image_ids):
        self.ec2.create_launch_template(LaunchTemplateName="nodes", LaunchTemplateData={"ImageId": image_ids[0]})
        for image_id in image_ids[1:]:
            self.ec2.create_launch_template_version(
                LaunchTemplateName="nodes", LaunchTemplateData={"ImageId": image_id}
            )

    def images(self):
        return {image["ImageId"] for image in self.ec2.describe_images(Owners=["self"])["Images"]}

    def snapshot_of(self, image_id):
        return self.ec2.describe_images(ImageIds=[image_id])["Images"][0]["BlockDeviceMappings"][0]["Ebs"]["SnapshotId"]

    def snapshots(self):
        return set(ec2_backends[ACCOUNT][REGION].snapshots)

    def sweep(self, *current):
        return amis.sweep(self.sweeper, PREFIX, current, time.time())


@pytest.fixture
def account(monkeypatch):
    monkeypatch.setattr("moto.ec2.models.amis.AmiBackend._load_amis", lambda _: None)
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    with mock_aws(config={"core": {"reset_boto3_session": False}}):
        yield Account()


def test_it_keeps_the_current_the_previous_the_recent_and_other_deployments(account):
    oldest, previous, current, young = (account.image(days) for days in (30, 20, 10, 0.5))
    retired, foreign = account.image(35, family="old-kubernetes"), account.image(40, prefix="other")
    snapshots = account.snapshots() - {account.snapshot_of(oldest), account.snapshot_of(retired)}

    assert account.sweep(current) == [retired, oldest]
    assert account.images() == {previous, current, young, foreign}
    assert account.snapshots() == snapshots


def test_it_keeps_what_a_template_can_launch_or_an_instance_runs(account):
    default, pinned, superseded, latest, running = (account.image(days) for days in (9, 8, 7, 6, 5))
    session().client("ssm").put_parameter(Name="/node-image", Value=latest, Type="String")
    account.template(default, pinned, superseded, "resolve:ssm:/node-image")
    session().client("autoscaling").create_auto_scaling_group(
        AutoScalingGroupName="nodes",
        LaunchTemplate={"LaunchTemplateName": "nodes", "Version": "2"},
        MinSize=0,
        MaxSize=1,
        AvailabilityZones=[f"{REGION}a"],
    )
    account.ec2.run_instances(ImageId=running, MinCount=1, MaxCount=1)

    assert account.sweep() == [superseded]


def test_it_keeps_what_a_failed_update_made(account):
    current, *rebaked = (account.image(days) for days in (90, 60, 50))
    superseded, first_of_its_family = account.image(20, family="arm"), account.image(10, family="arm")

    assert account.sweep(current) == [superseded]
    assert account.images() == {current, *rebaked, first_of_its_family}


def test_a_failed_query_removes_nothing(account):
    unused = account.image(39)
    account.template("resolve:ssm:/node-image")
    queries = ("DescribeImages", "DescribeInstances", "DescribeLaunchTemplates", "DescribeAutoScalingGroups")
    for account.failing in (*queries, "DescribeLaunchTemplateVersions", "GetParameters"):
        with pytest.raises(ClientError):
            account.sweep()
        assert account.images() == {unused}


def test_a_template_version_that_no_longer_exists_does_not_stop_the_sweep(account):
    unused = account.image(39)
    account.template("ami-00000000000000000")
    account.failing, account.error = "DescribeLaunchTemplateVersions", "InvalidLaunchTemplateId.VersionNotFound"

    assert account.sweep() == [unused]


def test_the_next_run_deletes_the_snapshots_that_a_failed_one_left(account):
    snapshot = account.snapshot_of(account.image(39))
    volume = account.ec2.create_volume(AvailabilityZone=f"{REGION}a", Size=1)["VolumeId"]
    tags = [{"ResourceType": "snapshot", "Tags": [{"Key": names.DEPLOYMENT_TAG, "Value": PREFIX}]}]
    users_disk = account.ec2.create_snapshot(VolumeId=volume, TagSpecifications=tags)["SnapshotId"]
    account.failing = "DeleteSnapshot"
    with pytest.raises(ClientError):
        account.sweep()
    assert (account.images(), account.snapshots()) == (set(), {snapshot, users_disk})

    account.failing = None
    account.sweep()

    assert account.snapshots() == {users_disk}


def test_tearing_down_removes_even_the_newest_and_reports_what_is_in_use(account):
    account.image(0)
    used = account.image(3)
    account.template(used)

    assert amis.remove_all(account.sweeper, PREFIX) == [used]
    assert (account.images(), account.snapshots()) == ({used}, {account.snapshot_of(used)})
