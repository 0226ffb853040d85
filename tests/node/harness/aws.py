"""The Lambda harness's EC2 and ECR, with real nodes for instances, folders for volumes, and a real registry."""

import base64
import shutil
import threading
from dataclasses import replace

from gpufleet.spec import buildcache, names

from ...lambdas.harness.machines import Machines, node_object
from ...lambdas.harness.storage import Storage
from ...lambdas.harness.world import pool
from .debian import run
from .node import Node


class RealMachines(Machines):
    def __init__(self, settings, kubernetes, now, region):
        builder = region.deployment.boot(buildcache.POOL).instance.name
        builders = replace(pool(buildcache.POOL, (0, 1), "cpu-x86"), instance_type=builder)
        super().__init__(replace(settings, pools=(*settings.pools, builders)), kubernetes, now)
        self._region = region
        self.nodes = {}
        self.lock = threading.RLock()

    def confirmation(self, _pod):
        """The real agents confirm."""
        return ""

    def boot_system_node(self, zone):
        boot = self._region.deployment.boot("system")
        node = Node(self._region, "system", 0, boot.instance, boot, {"topology.kubernetes.io/zone": zone}, {})
        node.power_on()
        return node

    def add(self, pool):
        """Adds an instance to a pool, whatever its maximum size, and returns its node's name."""
        with self.lock:
            number = next(self._numbers)
            node = node_object(pool, number, pool.zones[0])
            state = {"pool": pool, "protected": False, "node": node, "joined": False}
            self.instances[f"i-{number:017x}"] = state | {"type": pool.instance_type, "zone": pool.zones[0]}
            self.desired[pool.name] += 1
            self.join()
            return node["metadata"]["name"]

    def join(self):
        """Boots the instances that have been launched, and returns their nodes."""
        booted = []
        with self.lock:
            for key, instance in self.instances.items():
                if not instance["joined"]:
                    instance["joined"] = True
                    booted.append(self._boot(int(key.removeprefix("i-"), 16), instance["pool"], instance["node"]))
        return booted

    def _boot(self, number, pool, described):
        described["metadata"]["name"] = described["metadata"]["name"].lstrip("_")
        name, labels = described["metadata"]["name"], described["metadata"]["labels"]
        # The rest come from the launch template.
        added = {key: value for key, value in labels.items() if key.startswith(("topology.", "node.kubernetes.io/"))}
        added[f"{names.MIG_LABEL}.state"] = "success"
        devices = {key: int(count) for key, count in described["status"]["capacity"].items() if "/" in key}
        boot = self._region.deployment.boot(pool.name)
        self.nodes[name] = Node(self._region, name, number, boot.instance, boot, added, devices)
        self.nodes[name].power_on()
        return self.nodes[name]

    def terminate(self, instance_id):
        with self.lock:
            instance = self.instances.pop(instance_id)
            name = instance["node"]["metadata"]["name"]
            lost = [pod for pod in self.pods() if pod["spec"].get("nodeName") == name]
            self.terminated.append((name, lost))
            if node := self.nodes.pop(name, None):
                node.terminate()
            return name


class RealStorage(Storage):
    def __init__(self, machines, now, region):
        super().__init__(machines, now)
        self._folder, self._registry = region.ebs, region.registry
        region.cluster.provision_volumes(lambda: self.add_volume({}))
        self._attachments = region.cluster.serve_volumes(self._may_attach)

    def files(self, key):
        """The folder of a volume or a snapshot."""
        return self._folder / key

    def attached(self):
        return {*self.stuck, *self._attachments()}

    def _may_attach(self, key):
        return self.volumes.get(key, {}).get("State") == "available" and key not in self.attached()

    def add_volume(self, tags, data=(), **more):
        return self._filled(super().add_volume(tags, data, **more), more.get("SnapshotId"))

    def add_snapshot(self, tags, data=(), **more):
        return self._filled(super().add_snapshot(tags, data, **more), more.get("VolumeId"))

    def _filled(self, key, source):
        if source and self.files(source).exists():
            run("cp", "-a", self.files(source), self.files(key))
        else:
            (self.files(key) / "lost+found").mkdir(0o700, parents=True)
        return key

    def _describe_images(self, params):
        repository, tag = params["repositoryName"], params["imageIds"][0]["imageTag"]
        if digest := self._registry.digest(repository, tag):
            self.repositories[repository][tag] = digest
        return super()._describe_images(params)

    def _assume_role(self, params):
        """The id becomes ECR's token, which BuildKit must be able to read."""
        super()._assume_role(params)
        return {"Credentials": {"AccessKeyId": base64.b64encode(b"AWS:password").decode()}}

    def _delete_volume(self, params):
        super()._delete_volume(params)
        shutil.rmtree(self.files(params["VolumeId"]))
