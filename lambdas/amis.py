"""Removes a deployment's AMIs, with their snapshots, once nothing uses them.

All queries run before the first removal, so a failed query removes nothing.
"""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import boto3
from botocore.exceptions import ClientError

from ..spec import names
from .clients.aws import error_code, paged
from .times import DAY, epoch

_SSM_PREFIX = "resolve:ssm:"
_NOT_TERMINATED = ["pending", "running", "stopping", "stopped"]
# Any group of the account may name a deleted version, from which nothing can launch.
_DELETED = ("InvalidLaunchTemplateId.NotFound", "InvalidLaunchTemplateId.VersionNotFound")
_UNREFERENCED_TTL = 30 * DAY
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Image:
    id: str
    family: str
    created_at: float
    available: bool
    snapshots: tuple[str, ...]


def sweep(session: boto3.Session, prefix: str, current: Collection[str], now: float) -> list[str]:
    """Returns the ids that it removed."""
    images = _images(session, prefix)
    kept = (
        _in_use(session, images)
        | set(current)
        | _previous(images, current)
        | _from_failed_updates(images, current, now)
    )
    unused = [image for image in images if image.id not in kept and image.created_at < now - DAY]
    _remove(session, prefix, unused, images)
    return [image.id for image in unused]


def remove_all(session: boto3.Session, prefix: str) -> list[str]:
    """Removes even the newest AMIs, for a teardown. Returns the ids of those kept because they are in use."""
    images = _images(session, prefix)
    kept = _in_use(session, images)
    _remove(session, prefix, [image for image in images if image.id not in kept], images)
    return [image.id for image in images if image.id in kept]


def _images(session: boto3.Session, prefix: str) -> list[Image]:
    tagged = [{"Name": f"tag:{names.DEPLOYMENT_TAG}", "Values": [prefix]}]
    found = paged(session.client("ec2"), "describe_images", "Images", Owners=["self"], Filters=tagged)
    images = (
        Image(
            image["ImageId"],
            next((tag["Value"] for tag in image["Tags"] if tag["Key"] == names.AMI_FAMILY_TAG), ""),
            epoch(image["CreationDate"]),
            image["State"] == "available",
            tuple(filter(None, (m.get("Ebs", {}).get("SnapshotId") for m in image.get("BlockDeviceMappings", ())))),
        )
        for image in found
    )
    return sorted(images, key=lambda image: (image.created_at, image.id))


def _previous(images: list[Image], current: Collection[str]) -> set[str]:
    """The rollback images: for each current image, the previous one of its family."""
    last: dict[str, str] = {}
    previous = set()
    for image in images:
        if image.id in current and image.family in last:
            previous.add(last[image.family])
        if image.available:
            last[image.family] = image.id
    return previous


def _from_failed_updates(images: list[Image], current: Collection[str], now: float) -> set[str]:
    """Images that a failed update may have built. Pulumi's state has them, but nothing in the region uses them yet."""
    kept = set()
    for family in {image.family for image in images}:
        members = [image for image in images if image.family == family]
        if dates := [image.created_at for image in members if image.id in current]:
            kept |= {image.id for image in members if image.created_at > min(dates)}
        elif members[-1].created_at > now - _UNREFERENCED_TTL:
            kept.add(members[-1].id)
    return kept


def _in_use(session: boto3.Session, images: list[Image]) -> set[str]:
    if not images:
        return set()
    filters = [
        {"Name": "image-id", "Values": [image.id for image in images]},
        {"Name": "instance-state-name", "Values": _NOT_TERMINATED},
    ]
    launches = paged(session.client("ec2"), "describe_instances", "Reservations", Filters=filters)
    running = {instance["ImageId"] for launch in launches for instance in launch["Instances"]}
    return running | {_resolved(session, reference) for reference in set(_launchable(session))}


def _launchable(session: boto3.Session) -> Iterator[str]:
    ec2 = session.client("ec2")
    wanted = {
        template["LaunchTemplateId"]: {"$Default", "$Latest"}
        for template in paged(ec2, "describe_launch_templates", "LaunchTemplates")
    }
    for group in paged(session.client("autoscaling"), "describe_auto_scaling_groups", "AutoScalingGroups"):
        mixed = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
        overrides = mixed.get("Overrides", ())
        yield from (override["ImageId"] for override in overrides if "ImageId" in override)
        specified = (each.get("LaunchTemplateSpecification") for each in (mixed, *overrides))
        for template in filter(None, (group.get("LaunchTemplate"), *specified)):
            if template["LaunchTemplateId"] in wanted:
                wanted[template["LaunchTemplateId"]].add(template.get("Version") or "$Default")
    for template_id, versions in wanted.items():
        for version in sorted(versions):
            try:
                found = ec2.describe_launch_template_versions(LaunchTemplateId=template_id, Versions=[version])
            except ClientError as error:
                if error_code(error) not in _DELETED:
                    raise
                _log.warning("Skipping version %s of %s, which no longer exists", version, template_id)
                continue
            for each in found["LaunchTemplateVersions"]:
                yield from filter(None, [each["LaunchTemplateData"].get("ImageId")])


def _resolved(session: boto3.Session, reference: str) -> str:
    if not reference.startswith(_SSM_PREFIX):
        return reference
    found = session.client("ssm").get_parameters(Names=[reference.removeprefix(_SSM_PREFIX)])["Parameters"]
    return str(found[0]["Value"]) if found else ""


def _remove(session: boto3.Session, prefix: str, unused: list[Image], images: list[Image]) -> None:
    """Tags the snapshots first, since a copied AMI's have no tags. A later run and the IAM policy both need them."""
    ec2 = session.client("ec2")
    for image in unused:
        tags = [{"Key": names.DEPLOYMENT_TAG, "Value": prefix}, {"Key": names.AMI_FAMILY_TAG, "Value": image.family}]
        if image.snapshots:
            ec2.create_tags(Resources=image.snapshots, Tags=tags)
        ec2.deregister_image(ImageId=image.id)
        _log.info("Deregistered %s", image.id)
    tagged = [
        {"Name": f"tag:{names.DEPLOYMENT_TAG}", "Values": [prefix]},
        {"Name": "tag-key", "Values": [names.AMI_FAMILY_TAG]},
        {"Name": "status", "Values": ["completed"]},
    ]
    described = paged(ec2, "describe_snapshots", "Snapshots", OwnerIds=["self"], Filters=tagged)
    found = {each["SnapshotId"] for each in described}
    freed = {snapshot for image in unused for snapshot in image.snapshots}
    needed = {snapshot for image in images if image not in unused for snapshot in image.snapshots}
    for snapshot in sorted((found | freed) - needed):
        try:
            ec2.delete_snapshot(SnapshotId=snapshot)
        except ClientError as error:
            # EC2 refuses to delete a snapshot that an AMI still uses.
            if error_code(error) not in ("InvalidSnapshot.InUse", "InvalidSnapshot.NotFound"):
                raise
