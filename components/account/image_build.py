"""A dynamic resource that builds an image with CodeBuild unless it is already in ECR."""

import re
import time
from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi.dynamic import ReadResult, Resource

from ...awsclient.session import OperationError, polling, session
from ...images.contexts import Layers, context
from ...spec.codebuild import builder_for
from ..dynamic import Step
from .build_slots import ROOMY, in_progress, quota_advice, start_when_allowed

BUILD_MINUTES = 120
# With the default quota of one build at a time, the last in the queue waits for all the others.
QUEUED_MINUTES = 240
LOG_LINES = 60
# The pauses before a build that failed ahead of its commands is started again. Its role's policy may be seconds old.
RESTART_SECONDS = (10, 30, 60)
_SET_UP_PHASES = ("SUBMITTED", "QUEUED", "PROVISIONING", "DOWNLOAD_SOURCE")


def image_tag(image: str, arch: str, base_image: str, layers: Layers | None = None) -> str:
    return f"{arch}-{context(image, base_image, layers).digest[:20]}"


def find_digest(ecr: Any, repository: str, image_id: Mapping[str, str]) -> str | None:
    try:
        found = ecr.describe_images(repositoryName=repository, imageIds=[image_id])["imageDetails"]
    except (ecr.exceptions.ImageNotFoundException, ecr.exceptions.RepositoryNotFoundException):
        return None
    return str(found[0]["imageDigest"]) if found else None


class ImageBuildProvider(Step):
    """Returns an existing tag's digest, waits for a running build, or starts one. The next `up` retries a failure."""

    outputs = ("digest",)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        aws = session(inputs)
        ecr, codebuild = aws.client("ecr"), aws.client("codebuild")
        repository, tag = inputs["repository"], {"imageTag": inputs["tag"]}
        if digest := find_digest(ecr, repository, tag):
            return {"digest": digest}
        reference = f"{inputs['registry']}/{repository}:{inputs['tag']}"
        running = _running_build(codebuild, inputs["project"], reference)
        build = _await_build(codebuild, running or _start_build(aws, inputs, reference))
        for pause in RESTART_SECONDS:
            phase, status = _failure(build)
            if phase in _SET_UP_PHASES and status != "TIMED_OUT":
                time.sleep(pause)
                build = _await_build(codebuild, _start_build(aws, inputs, reference))
        # Check even after a failure: tags are immutable, so a build fails if another has just pushed the same image.
        if digest := find_digest(ecr, repository, tag):
            return {"digest": digest}
        if _failure(build) == ("QUEUED", "TIMED_OUT"):
            advice = quota_advice(inputs["region"], builder_for(inputs["image"], inputs["arch"]), ROOMY)
            raise OperationError(f"The build {build['id']} timed out in CodeBuild's queue. {advice}")
        outcome = "pushed nothing" if build["buildStatus"] == "SUCCEEDED" else f"ended {build['buildStatus']}"
        raise OperationError(
            f"The build of {repository}:{inputs['tag']} {outcome} ({build['id']} in {inputs['region']}). "
            f"The next `pulumi up` tries it again. The end of its log:\n{_log_tail(aws, build)}"
        )

    def read(self, id_: str, props: dict[str, Any]) -> ReadResult:
        """Drops a deleted image from the state on refresh, so that the next `up` rebuilds it."""
        digest = find_digest(session(props).client("ecr"), props["repository"], {"imageTag": props["tag"]})
        return ReadResult(id_, {**props, "digest": digest}) if digest else ReadResult("", {})


def _running_build(codebuild: Any, project: str, reference: str) -> str | None:
    for build in in_progress(codebuild, codebuild.list_builds_for_project(projectName=project)["ids"]):
        variables = {item["name"]: item["value"] for item in build["environment"].get("environmentVariables", ())}
        if variables.get("IMAGE") == reference:
            return str(build["id"])
    return None


def _start_build(aws: Any, inputs: Mapping[str, Any], reference: str) -> str:
    layers = inputs.get("layers")
    if image_tag(inputs["image"], inputs["arch"], inputs["baseImage"], layers) != inputs["tag"]:
        raise OperationError(f"the sources of the {inputs['image']} image changed during this update; run it again")
    key = f"{inputs['image']}/{inputs['tag']}.zip"
    aws.client("s3").put_object(
        Bucket=inputs["bucket"], Key=key, Body=context(inputs["image"], inputs["baseImage"], layers).archive
    )
    variables = {"IMAGE": reference, "BASE_IMAGE": inputs["baseImage"]}
    request = {
        "projectName": inputs["project"],
        "sourceLocationOverride": f"{inputs['bucket']}/{key}",
        "environmentVariablesOverride": [{"name": k, "value": v, "type": "PLAINTEXT"} for k, v in variables.items()],
    }
    return start_when_allowed(aws, inputs["region"], builder_for(inputs["image"], inputs["arch"]), request)


def _await_build(codebuild: Any, build_id: str) -> Any:
    for _ in polling(BUILD_MINUTES + QUEUED_MINUTES + 5):
        builds = codebuild.batch_get_builds(ids=[build_id])["builds"]
        if builds and builds[0]["buildStatus"] != "IN_PROGRESS":
            return builds[0]
    raise OperationError(f"{build_id} is still running; the next `pulumi up` goes on waiting for it")


def _failure(build: Any) -> tuple[str, str]:
    """Returns the first phase that did not succeed, and its status. Both are empty if there is none, or if stopped."""
    for phase in build.get("phases", ()):
        if phase.get("phaseStatus") in ("FAILED", "FAULT", "CLIENT_ERROR", "TIMED_OUT"):
            return phase["phaseType"], phase["phaseStatus"]
    return "", ""


def _log_tail(aws: Any, build: Any) -> str:
    """Returns the end of the build's log, and its phase messages. A build that never started has only the latter."""
    lines = []
    log, logs = build.get("logs", {}), aws.client("logs")
    if log.get("streamName"):
        try:
            events = logs.get_log_events(
                logGroupName=log["groupName"],
                logStreamName=log["streamName"],
                limit=LOG_LINES,
                startFromHead=False,
            )["events"]
            lines = [event["message"].rstrip() for event in events]
        except logs.exceptions.ClientError as error:
            lines = [f"(the log could not be read: {error})"]
    for phase in build.get("phases", ()):
        lines += [item["message"] for item in phase.get("contexts", ()) if item.get("message")]
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f]", "", "\n".join(lines))


class ImageBuild(Resource, module="gpufleet", name="ImageBuild"):
    digest: pulumi.Output[str]

    def __init__(self, name: str, inputs: Mapping[str, Any], opts: pulumi.ResourceOptions) -> None:
        super().__init__(ImageBuildProvider(), name, {**inputs, "digest": None}, opts)
