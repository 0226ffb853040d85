"""How a persistent disk or a custom image changes a reservation's pod, and how such a pod can end."""

from ...spec import podstate
from ..clients.kubernetes import Object
from ..reservations.record import STARTED, Reservation, Status
from ..times import MINUTE
from .objects import Pod

# The client waits until the row has an `ssh_command`, and `connect` runs it.
NO_SSH = "echo This reservation runs the command of its image, and has no SSH."
_PULL_TIMEOUT = 10 * MINUTE
_PERMANENT_PULL_ERRORS = ("not found", "access denied", "no match for platform", "unauthorized", "403 forbidden")
_PERMANENT_RUN_ERRORS = ("no command specified", "no users found", "no groups found")


def customize_pod(pod: Object, row: Reservation) -> Object:
    """Applies the disk and the image. It sets no fsGroup, which would make the kubelet chown the disk at each mount."""
    spec = pod["spec"]
    container = next(each for each in spec["containers"] if each["name"] == podstate.CONTAINER)
    if row.disk_name:
        # Kubernetes passes this inline volume to the EBS CSI driver. Unlike a PersistentVolume, it ends with the pod.
        home = {"name": "home", "awsElasticBlockStore": {"volumeID": row.ebs_volume_id, "fsType": "ext4"}}
        spec["volumes"] = [home if volume["name"] == "home" else volume for volume in spec["volumes"]]
    if row.dockerimage:
        # Always pull: the tag may have moved, or a cached copy may come from credentials that have since been revoked.
        container |= {"image": row.dockerimage, "imagePullPolicy": "Always"}
        spec["initContainers"] = [*spec["initContainers"], *_seeding_containers(container, row.preserve_entrypoint)]
    if row.preserve_entrypoint:
        for key in ("command", "ports", "readinessProbe"):
            del container[key]
        del container["securityContext"]["runAsUser"]
        spec["restartPolicy"] = "OnFailure"
    return pod


def _seeding_containers(main: Object, own_command: bool) -> list[Object]:
    """Runs the agent in the image twice: as its own user, to learn who that is, and as root, to copy its files."""
    mounts = {mount["mountPath"]: mount["name"] for mount in main["volumeMounts"]}
    own = [
        {"name": mounts[path], "mountPath": path}
        for path in (podstate.BUNDLE_DIR, podstate.STATE_DIR, podstate.DESIRED_DIR)
    ]
    seeded = [{"name": mounts[path], "mountPath": podstate.SEED_DIR + path} for path in podstate.SEEDED_DIRS]
    common = {
        "image": main["image"],
        # A CUDA image asks for every GPU of the node. With none, a preloaded library that needs the driver is fatal.
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}, {"name": "LD_PRELOAD", "value": ""}],
        "resources": {key: {name: size[name] for name in ("cpu", "memory")} for key, size in main["resources"].items()},
    }
    agent = podstate.AGENT_COMMAND[0]
    inspect = {"name": "inspect", "command": [agent, "inspect"], "imagePullPolicy": "Always", "volumeMounts": own}
    seed = {
        "name": podstate.SEED_CONTAINER,
        "command": [agent, "seed", *(["--as-is"] if own_command else [])],
        "imagePullPolicy": "IfNotPresent",
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [*own, *seeded],
    }
    return [common | inspect, common | seed]


def end_reason(row: Reservation, pod: Pod | None, now: float) -> tuple[Status, str] | None:
    if not (pod and row.dockerimage and row.status in STARTED):
        return None
    if row.preserve_entrypoint and pod.finished and not pod.status_message and pod.deletion_timestamp is None:
        return Status.EXPIRED if row.status is Status.ACTIVE else Status.CANCELLED, "Its image's command has finished."
    hint = pod.status_message.lower()
    give_up = now - pod.created_at > _PULL_TIMEOUT or any(error in hint for error in _PERMANENT_PULL_ERRORS)
    pull_failed = give_up and pod.waiting_reason in ("ErrImagePull", "ImagePullBackOff")
    if row.status is Status.PREPARING and (pull_failed or pod.waiting_reason == "InvalidImageName"):
        return Status.FAILED, f"The image cannot be pulled. {pod.status_message}".rstrip()
    unusable = pod.waiting_reason == "CreateContainerError" and any(error in hint for error in _PERMANENT_RUN_ERRORS)
    if row.status is Status.PREPARING and unusable:
        return Status.FAILED, f"The image has no command, or no account for its USER. {pod.status_message}"
    return None
