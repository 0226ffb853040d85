"""One node: a real kubelet, containerd, runc, CNI and kube-proxy, sized as its instance type is."""

import itertools
import json
import os
import shlex
import signal
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import yaml

from gpufleet.sandbox.kubernetes.api import ApiError
from gpufleet.sandbox.kubernetes.kubeconfig import kubeconfig
from gpufleet.sandbox.tools import cache_dir, conda_prefix

from . import registry
from .debian import node_root, run
from .namespaces import HERE, ROUTER, child_of, make_cgroup
from .waiting import until

_KERNEL_DEFAULTS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
_links = itertools.count()


class Node:
    def __init__(self, region, name, number, instance, boot, labels, devices):
        """`instance` is from the catalogue, and `boot` is what `Deployment.boot` returns."""
        self._region, self._namespaces = region, region.namespaces
        self.name, self.instance_id, self.address = name, f"i-{number:017x}", f"10.0.1.{number + 1}"
        self._number, self._devices = number, devices
        self._disk = self._namespaces.folder / "nodes" / name
        self._process = self._boot_id = None
        self._create_disks(instance, boot)
        self._show_hardware(instance)
        self._configure(boot, labels)

    # What a test can do

    def run(self, *command):
        """Runs a command on the node as root, and returns its output."""
        return run("nsenter", f"--target={self._pid}", "--all", "env", "-i", "PATH=/usr/sbin:/usr/bin", *command)

    def path(self, path):
        """Returns a path by which this process reaches one of the node's files."""
        return Path(f"/proc/{self._pid}/root{path}")

    def log(self, service="kubelet"):
        return (self._namespaces.logs / self.name / f"{service}.log").read_text(errors="replace")

    def object(self):
        return self._region.api.get(f"/api/v1/nodes/{self.name}")

    def stop_kubelet(self):
        """Containers keep running. The node controller marks the node NotReady 50 s later."""
        self.path("/run/kubelet.stopped").touch()
        self.run("sh", "-c", 'kill -KILL "$(cat /run/kubelet.pid)"')

    def start_kubelet(self):
        self.path("/run/kubelet.stopped").unlink(missing_ok=True)

    def resize_disk(self, size):
        """Sets the size of the kubelet's file system, as tmpfs takes it. Allocatable stays as the kubelet found it."""
        self._namespaces.run("mount", "-o", f"remount,size={size}", self._disk / "kubelet")

    def reboot(self):
        self.power_off()
        self.power_on()
        self.wait_until_ready()

    def power_off(self):
        """Ends every process at once, as a crash does. The disks stay."""
        if self._process:
            os.kill(self._pid, signal.SIGKILL)
            self._process.wait()
            self._process = None
            for cgroup in self._namespaces.cgroups:
                remove = ["find", cgroup / self.name, "-depth", "-type", "d", "-delete"]
                until(lambda remove=remove: subprocess.run(remove, capture_output=True, check=False).returncode == 0)

    def power_on(self):
        if self._process:
            return
        namespaces, self._boot_id = self._namespaces, str(uuid.uuid4())
        self._write("shown/proc/sys/kernel/random/boot_id", f"{self._boot_id}\n")
        cgroups = [parent / self.name for parent in namespaces.cgroups]
        for cgroup in cgroups:
            make_cgroup(cgroup)
        binds = [
            *("ro", cache_dir(), cache_dir()),
            *("ro", conda_prefix() / "bin", "/opt/kubernetes"),
            *("ro", HERE, "/opt/harness"),
            *("rw", namespaces.folder / "srv", "/srv"),
            *("rw", namespaces.logs / self.name, "/var/log/services"),
        ]
        unshare = ["unshare", "--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--fork", "--kill-child"]
        boot = shlex.join(map(str, [*unshare, "bash", HERE / "boot.sh", self._disk, node_root(), *binds]))
        join = "".join(f"echo $$ >{shlex.quote(str(cgroup))}/cgroup.procs; " for cgroup in cgroups)
        self._process = namespaces.start(f"{self.name}/boot", "sh", "-ec", f"{join}exec {boot}")
        self._pid = until(lambda: (parent := child_of(self._process.pid)) and child_of(parent), every=0.02)
        link, mac = f"node{next(_links)}", f"02:00:00:00:01:{self._number:02x}"
        with namespaces.inside():
            peer = ("peer", "name", "eth0", "address", mac, "netns", self._pid)
            run("ip", "link", "add", link, "master", "vpc", "up", "type", "veth", *peer)
            run("ip", "route", "replace", self._pod_range, "via", self.address)

    def terminate(self):
        self.power_off()
        self._namespaces.run("umount", "--recursive", "--lazy", self._disk)
        # As the cloud controller does. Kubernetes then deletes the node's pods.
        with suppress(ApiError):
            self._region.api.delete(f"/api/v1/nodes/{self.name}")

    def is_ready(self):
        """Whether the kubelet of this boot is ready, and advertises its devices."""
        try:
            node = self.object()
        except ApiError:
            return False
        status = node["status"]
        return (
            status["nodeInfo"]["bootID"] == self._boot_id
            and any(each["type"] == "Ready" and each["status"] == "True" for each in status["conditions"])
            and not any(each["key"].startswith("node.kubernetes.io/") for each in node["spec"].get("taints", ()))
            and all(status["allocatable"].get(name) == str(count) for name, count in self._devices.items())
        )

    def wait_until_ready(self):
        until(self.is_ready, lambda: f"{self.name} is not ready\n{self.log('boot')}\n{self.log()[-3000:]}")

    # The machine

    @property
    def _pod_range(self):
        return f"10.1.{self._number}.0/24"

    def _write(self, path, content):
        file = self._namespaces.path(self._disk / path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))

    def _create_disks(self, instance, boot):
        """A tmpfs has whatever size it is told, and takes memory only for what it holds."""
        (self._namespaces.logs / self.name).mkdir()
        mount = ("mount", "--mkdir", "-t", "tmpfs", "disk", "-o")
        self._namespaces.run(*mount, f"mode=755,size={boot.root_gib}G", self._disk)
        if boot.config.uses_instance_store:
            self._namespaces.run(*mount, f"mode=755,size={instance.nvme_gb * 10**9}", self._disk / "kubelet")
        disk = self._namespaces.path(self._disk)
        for name in ("root", "work", "kubelet", "containerd"):
            (disk / name).mkdir(exist_ok=True)
        # Layers never change, so they are linked. containerd's databases are copied.
        unpacked = self._region.unpacked
        for pattern in ("*.overlayfs/snapshots/*", "*.content/blobs/sha256/*", "*/*.db"):
            for source in unpacked.glob(pattern):
                target = disk / "containerd" / source.relative_to(unpacked)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(source.read_bytes()) if source.suffix == ".db" else target.symlink_to(source)

    def _show_hardware(self, instance):
        for name, value in _KERNEL_DEFAULTS.items():
            self._write(f"shown/proc/sys/{name}", f"{value}\n")
        # The kernel keeps about 3% of an instance's memory.
        memory = f"MemTotal: {int(instance.memory_gib * 0.97 * 2**20)} kB\n"
        self._write("shown/proc/meminfo", f"{memory}SwapTotal: 0 kB\n")
        numa = "shown/sys/devices/system/node/node0"
        self._write(f"{numa}/meminfo", f"Node 0 {memory}")
        self._namespaces.path(self._disk / "shown/sys/kernel/mm/hugepages").mkdir(parents=True)
        # The kubelet writes these numbers to a cpuset, so real ones are repeated with leading zeros.
        real = sorted(os.sched_getaffinity(0))
        for core in range(instance.vcpus):
            zeros, index = divmod(core, len(real))
            topology = f"{numa}/cpu{'0' * zeros}{real[index]}/topology"
            self._write(f"{topology}/core_id", f"{core}\n")
            self._write(f"{topology}/physical_package_id", "0\n")

    def _configure(self, boot, labels):
        cluster = self._region.cluster
        server = cluster.endpoint.replace("127.0.0.1", ROUTER)
        users = {"kubelet": (f"system:node:{self.name}", "system:nodes"), "kube-proxy": ("system:kube-proxy",)}
        files = {
            f"kubernetes/{name}.kubeconfig": kubeconfig(server, cluster.authority_base64, {"token": token})
            for name, user in users.items()
            for token in [cluster.token_for(*user)]
        }
        kubelet = yaml.safe_load((HERE / "kubelet.yaml").read_text()) | boot.config.kubelet
        kubelet |= {"clusterDNS": [ROUTER], "registerWithTaints": boot.config.taints, "kubeReserved": boot.reserved}
        kubelet["providerID"] = f"aws:///{labels['topology.kubernetes.io/zone']}/{self.instance_id}"
        flags = {
            "config": "/etc/kubernetes/kubelet.json",
            "kubeconfig": "/etc/kubernetes/kubelet.kubeconfig",
            "node-ip": self.address,
            "node-labels": ",".join(f"{key}={value}" for key, value in (labels | boot.config.labels).items()),
        }
        addresses = {"type": "host-local", "subnet": self._pod_range, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"type": "ptp", "ipam": addresses | {"dataDir": "/run/cni"}}
        mirror = f"http://{registry.ADDRESS}"
        files |= {
            "kubernetes/kubelet.json": kubelet,
            "kubernetes/kubelet.flags": "".join(f"--{flag}={value}\n" for flag, value in flags.items()),
            "kubernetes/kube-proxy.json": {
                "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
                "kind": "KubeProxyConfiguration",
                "clientConnection": {"kubeconfig": "/etc/kubernetes/kube-proxy.kubeconfig"},
                # Other values would change the whole machine's settings.
                "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
                "oomScoreAdj": 0,
            },
            "containerd/config.toml": (HERE / "containerd.toml").read_text(),
            "containerd/certs.d/_default/hosts.toml": f'server = "{mirror}"\n[host."{mirror}"]\n',
            "cni/net.d/10-pods.conflist": {"cniVersion": "1.0.0", "name": "pods", "plugins": [network]},
            "hosts": "127.0.0.1 localhost\n",
            "resolv.conf": f"nameserver {ROUTER}\n",
            "machine-id": f"{self._number:032x}\n",
            "node.env": f"NODE_NAME={self.name}\nNODE_ADDRESS={self.address}\nROUTER={ROUTER}\n",
            "node.json": {"instance": self.instance_id, "devices": self._devices, "efs": self._region.file_systems},
        }
        for name, content in files.items():
            self._write(f"upper/etc/{name}", content)
