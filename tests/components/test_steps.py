"""The resources that call AWS themselves, against botocore's Stubber, which checks each call against the API model."""

from types import SimpleNamespace

import boto3
import pytest
from botocore.stub import ANY, Stubber
from moto import mock_aws

from gpufleet.awsclient import session
from gpufleet.components.account import build_quota_check, build_slots, image_build, image_copies
from gpufleet.components.account.ami_cleanup import AmiCleanupProvider
from gpufleet.images import contexts

ACCESS = {"region": "us-west-2", "accountId": "123456789012", "role": ""}
DIGEST = "sha256:" + "a" * 64
TAG = image_build.image_tag("dev", "x86_64", "ubuntu:24.04")
REFERENCE = f"registry/p/dev:{TAG}"
BUILD = {
    **ACCESS,
    "image": "dev",
    "arch": "x86_64",
    "baseImage": "ubuntu:24.04",
    "registry": "registry",
    "repository": "p/dev",
    "tag": TAG,
    "project": "images",
    "bucket": "sources",
}
COPIES = {**ACCESS, "sourceRegion": "us-east-2", "images": [f"p/dev@{DIGEST}"]}


class Stubbed:
    """A session whose calls must be exactly those that were queued, in order for each client."""

    session = boto3.Session(region_name="us-west-2")

    def __init__(self):
        self.stubs = {}

    def __getitem__(self, service):
        if service not in self.stubs:
            self.stubs[service] = Stubber(self.session.client(service))
            self.stubs[service].activate()
        return self.stubs[service]

    def client(self, service):
        return self[service].client

    def image(self, present):
        if present:
            self["ecr"].add_response("describe_images", {"imageDetails": [{"imageDigest": DIGEST}]})
        else:
            self["ecr"].add_client_error("describe_images", "ImageNotFoundException")

    def build(self, status, image=REFERENCE, **more):
        environment = {"type": "LINUX_CONTAINER", "image": "x", "computeType": "BUILD_GENERAL1_SMALL"}
        environment["environmentVariables"] = [{"name": "IMAGE", "value": image}]
        build = {"id": "images:1", "buildStatus": status, "environment": environment, **more}
        self["codebuild"].add_response("batch_get_builds", {"builds": [build]})

    def starts_a_build(self):
        self.uploads_a_source()
        self.accepts()

    def uploads_a_source(self):
        self.image(False)
        self["codebuild"].add_response("list_builds_for_project", {"ids": ["images:0"]})
        self.build("IN_PROGRESS", image="registry/p/agent:other")
        self["s3"].add_response("put_object", {}, {"Bucket": "sources", "Key": f"dev/{TAG}.zip", "Body": ANY})

    def accepts(self):
        self["codebuild"].add_response("start_build", {"build": {"id": "images:1"}})

    def refuses(self, queue):
        message = f"Cannot have more than {queue} builds in queue for the account"
        self["codebuild"].add_client_error("start_build", "AccountLimitExceededException", message)

    def quota(self, value, code="L-4DDC4A99"):
        asked = {"ServiceCode": "codebuild", "QuotaCode": code}
        self["service-quotas"].add_response("get_service_quota", {"Quota": {"Value": value}}, asked)

    def other_build(self, status):
        self["codebuild"].add_response("list_builds", {"ids": ["other:1"]})
        self.build(status, image="other")

    def replication(self, *statuses):
        copies = [{"region": "us-west-2", "status": status} for status in statuses]
        self["ecr"].add_response("describe_image_replication_status", {"replicationStatuses": copies})


@pytest.fixture
def aws(monkeypatch):
    here, source = Stubbed(), Stubbed()
    here.source = source
    for module in (build_quota_check, image_build, image_copies):
        monkeypatch.setattr(module, "session", lambda inputs, region=None: source if region else here)
    here.slept = []
    clock = SimpleNamespace(sleep=here.slept.append, monotonic=lambda: sum(here.slept))
    for module in (session, image_build, build_slots):
        monkeypatch.setattr(module, "time", clock)
    yield here
    for stub in (*here.stubs.values(), *source.stubs.values()):
        stub.assert_no_pending_responses()


def test_an_image_that_exists_is_not_built(aws):
    aws.image(True)
    assert image_build.ImageBuildProvider().create(BUILD).outs["digest"] == DIGEST
    assert set(aws.stubs) == {"ecr", "codebuild"}


def test_a_running_build_is_rejoined(aws):
    aws.image(False)
    aws["codebuild"].add_response("list_builds_for_project", {"ids": ["images:1"]})
    for status in ("IN_PROGRESS", "IN_PROGRESS", "SUCCEEDED"):
        aws.build(status)
    aws.image(True)
    assert image_build.ImageBuildProvider().create(BUILD).outs["digest"] == DIGEST
    assert "s3" not in aws.stubs


def test_a_teams_layers_are_uploaded_under_another_tag(aws):
    layers = {"apt": ["tree"], "pip": [], "files": []}
    tag, body = image_build.image_tag("dev", "x86_64", "ubuntu:24.04", layers), contexts.context("dev", "", layers)
    assert tag != TAG
    aws.image(False)
    aws["codebuild"].add_response("list_builds_for_project", {"ids": ["images:0"]})
    aws.build("IN_PROGRESS")
    aws["s3"].add_response("put_object", {}, {"Bucket": "sources", "Key": f"dev/{tag}.zip", "Body": body.archive})
    aws.accepts()
    aws.build("SUCCEEDED")
    aws.image(True)
    assert image_build.ImageBuildProvider().create(BUILD | {"tag": tag, "layers": layers}).outs["digest"] == DIGEST


def test_a_failed_build_shows_its_log_as_plain_text(aws):
    aws.starts_a_build()
    aws.build("FAILED", logs={"groupName": "g", "streamName": "s"})
    aws.image(False)
    aws["logs"].add_response("get_log_events", {"events": [{"message": "\x1b[31mE: no such package\x1b[0m\n"}]})
    with pytest.raises(session.OperationError, match=r"ended FAILED .*\nE: no such package$"):
        image_build.ImageBuildProvider().create(BUILD)


def test_a_build_that_never_started_shows_why(aws):
    aws.starts_a_build()
    aws.build("FAULT", phases=[{"contexts": [{"message": "Cannot have more than 0 builds in queue"}]}])
    aws.image(False)
    with pytest.raises(session.OperationError, match="more than 0 builds"):
        image_build.ImageBuildProvider().create(BUILD)


def test_a_full_queue_is_waited_out_for_as_long_as_other_builds_run(aws):
    aws.uploads_a_source()
    aws.quota(1)
    for _ in range(40):
        aws.refuses(queue=0)
        aws.other_build("IN_PROGRESS")
    aws.accepts()
    aws.build("SUCCEEDED")
    aws.image(True)
    assert image_build.ImageBuildProvider().create(BUILD).outs["digest"] == DIGEST
    assert sum(aws.slept) > 5 * 60


def test_a_quota_of_zero_fails_at_once_with_the_request_to_make(aws):
    aws.uploads_a_source()
    aws.refuses(queue=0)
    aws.quota(0)
    fix = r"(?s)Linux/Large environment.*--region us-west-2 .*--quota-code L-4DDC4A99 --desired-value 1"
    with pytest.raises(session.OperationError, match=fix):
        image_build.ImageBuildProvider().create(BUILD)
    assert not aws.slept


def test_a_quota_of_zero_is_found_before_there_is_a_network_to_build_in(aws, prod):
    check = prod.one(":BuildQuotaCheck")
    assert not [each for each in prod.needs(check) if each.type.startswith("aws:")]
    aws.quota(0)
    aws.quota(1, "L-9D07B6EF")
    aws.quota(1, "L-5ED1D25B")
    with pytest.raises(session.OperationError, match="--quota-code L-4DDC4A99") as refusal:
        build_quota_check.BuildQuotaCheckProvider().create({**ACCESS, "quotas": check.inputs["quotas"]})
    assert "Small" not in str(refusal.value)


def test_only_the_region_that_bakes_counts_the_amis_builders(prod):
    counted = {check.inputs["region"]: check.inputs["builderVcpus"] for check in prod.all(":QuotaCheck")}
    assert counted == {"us-east-1": 0, "us-east-2": 4 * len(prod.all("imagebuilder/image:Image")), "us-west-2": 0}


def test_a_restriction_that_no_quota_shows_fails_within_a_minute(aws):
    aws.uploads_a_source()
    aws["service-quotas"].add_client_error("get_service_quota", "AccessDeniedException")
    for _ in range(10):
        aws.refuses(queue=0)
        aws.other_build("SUCCEEDED")
    with pytest.raises(session.OperationError, match=r"(?s)none is running: Cannot have more.*L-4DDC4A99.*AWS Support"):
        image_build.ImageBuildProvider().create(BUILD)
    assert sum(aws.slept) < 60


def test_a_deployer_who_may_not_list_all_builds_waits_for_the_projects_own(aws):
    aws.uploads_a_source()
    aws.refuses(queue=1)
    aws.quota(1)
    aws["codebuild"].add_client_error("list_builds", "AccessDeniedException")
    aws["codebuild"].add_response("list_builds_for_project", {"ids": ["images:0"]})
    aws.build("IN_PROGRESS", image="registry/p/agent:other")
    aws.accepts()
    aws.build("SUCCEEDED")
    aws.image(True)
    assert image_build.ImageBuildProvider().create(BUILD).outs["digest"] == DIGEST


def test_a_time_out_in_the_queue_names_the_quota(aws):
    aws.starts_a_build()
    aws.build("FAILED", phases=[{"phaseType": "QUEUED", "phaseStatus": "TIMED_OUT"}])
    aws.image(False)
    with pytest.raises(session.OperationError, match=r"(?s)timed out in CodeBuild's queue.*L-4DDC4A99"):
        image_build.ImageBuildProvider().create(BUILD)


def test_a_build_that_fails_before_its_commands_is_started_again_for_over_a_minute(aws):
    denied = [{"message": "Unexpected EC2 error: UnauthorizedOperation"}]
    aws.starts_a_build()
    for attempt in range(4):
        if attempt:
            aws["s3"].add_response("put_object", {})
            aws.accepts()
        aws.build("FAILED", phases=[{"phaseType": "PROVISIONING", "phaseStatus": "CLIENT_ERROR", "contexts": denied}])
    aws.image(False)
    with pytest.raises(session.OperationError, match="UnauthorizedOperation"):
        image_build.ImageBuildProvider().create(BUILD)
    assert sum(aws.slept) > 60


def test_a_refresh_forgets_an_image_that_is_gone(aws):
    aws.image(False)
    assert not image_build.ImageBuildProvider().read("id", BUILD).id


def test_only_inputs_make_a_diff():
    diff = image_build.ImageBuildProvider().diff
    stored = {**BUILD, "digest": DIGEST, "__provider": "3.11"}
    assert not diff("id", stored, {**BUILD, "digest": None, "__provider": "3.14"}).changes
    assert diff("id", stored, {**BUILD, "tag": "other"}).changes


def test_a_replicating_image_is_awaited_and_not_backfilled(aws):
    aws.image(False)
    aws.source.replication("IN_PROGRESS")
    aws.image(True)
    assert image_copies.ImageCopiesProvider().create(COPIES).id == "us-west-2"


def test_an_older_image_is_backfilled_once_ecr_has_room(aws):
    for _ in range(2):
        aws.image(False)
    aws.source.replication()
    aws.source["ecr"].add_client_error("start_replication_backfill", "LimitExceededException")
    aws.source.replication()
    destination = {"destination": {"region": "us-west-2", "registryId": "123456789012"}}
    aws.source["ecr"].add_response("start_replication_backfill", {"replicationBackfillId": "b" * 36}, destination)
    aws.source["ecr"].add_response("describe_replication_backfill_results", {"status": "COMPLETE"})
    aws.image(True)
    assert image_copies.ImageCopiesProvider().create(COPIES).id == "us-west-2"


def test_a_missing_rule_is_explained(aws):
    aws.image(False)
    aws.source.replication()
    aws.source["ecr"].add_client_error("start_replication_backfill", "ValidationException")
    with pytest.raises(session.OperationError, match="replication rules must name that region"):
        image_copies.ImageCopiesProvider().create(COPIES)


def test_a_cleanup_is_replaced_only_when_it_moves():
    stored = {**ACCESS, "prefix": "p"}
    new_role = AmiCleanupProvider().diff("id", stored, {**stored, "role": "arn"})
    assert (new_role.changes, new_role.replaces) == (True, [])
    assert AmiCleanupProvider().diff("id", stored, {**stored, "prefix": "q"}).replaces == ["prefix"]


@mock_aws
def test_a_step_never_acts_in_another_account():
    elsewhere = {**ACCESS, "accountId": "999999999999"}
    with pytest.raises(session.OperationError, match="credentials are of account 123456789012"):
        session.session(elsewhere)
    assumed = session.session({**elsewhere, "role": "arn:aws:iam::999999999999:role/deploy"})
    assert assumed.client("sts").get_caller_identity()["Arn"].endswith(":assumed-role/deploy/gpufleet")
