"""What people do over SSH that needs a pod with a network of its own."""

import re
import shlex
import socket

import pytest

from gpufleet.ops import client_setup
from gpufleet.sandbox.tools import conda_prefix
from gpufleet.spec import gateway, isolation

WHERE = "printenv GPU_DEV_RESERVATION_ID"


@pytest.fixture(scope="module")
def kim(fleet):
    """A reservation whose owner has run the setup script."""
    done = fleet.laptop("kim").run(["sh", "-c", client_setup.script(fleet.settings.region), "setup", "kim"])
    assert done.returncode == 0, done.stderr
    return fleet.claim("kim")


@pytest.fixture(scope="module")
def job(fleet, kim):
    """A reservation that `gpu-dev submit` asked for in her pod."""
    message = fleet.request("kim", source_command="submit")
    reservation = fleet.track(message)
    assert fleet.send(message, sender=f"{fleet.settings.pod_client_role_id}:{kim.row['pod_uid']}")
    return reservation.wait_for("active")


def hop(target):
    return f"ssh -oBatchMode=yes {gateway.alias(target.id)} {WHERE}"


def test_the_client_in_a_pod_reaches_what_it_reserved_without_an_agent(kim, job):
    # Without the public address, only the gateway's Service is left.
    inside = f"unset {isolation.GATEWAY_VARIABLE}; "
    python = (
        "from gpu_dev._transport.ssh import SshTransport; "
        "from gpu_dev_cli.reservations import create_ssh_config_for_reservation as write; "
        f"write({job.row['fqdn']!r}, {job.row['pod_name']!r}, {job.id!r}); "
        f"print(SshTransport({job.row['pod_name']!r}).exec({WHERE!r}))"
    )
    assert job.id in kim.ssh(f"{inside}python3 -c {shlex.quote(python)}"), "as the SDK connects"
    as_submit = f"ssh -F ~/.gpu-dev/{job.id[:8]}-sshconfig {gateway.alias(job.id)} {WHERE}"
    assert kim.ssh(f"{inside}{as_submit}; {hop(job)}").split() == [job.id] * 2


def test_an_editor_forwards_the_agent_which_opens_more_than_a_pods_own_key(fleet, kim, job):
    assert "Permission denied" in job.try_ssh(hop(kim)).stderr

    def as_an_editor(command, *options):
        """With only the host name that the client prints. The agent starts empty, and ends with ssh."""
        host = job.row["ssh_command"].rpartition("@")[2]
        agent = [conda_prefix() / "bin/ssh-agent", "-T"]
        return fleet.laptop("kim").run([*agent, "ssh", *options, host, command])

    forwarded = as_an_editor(hop(kim))
    assert forwarded.stdout.strip() == kim.id, forwarded.stderr
    assert "Permission denied" in as_an_editor(hop(kim), "-a").stderr


def test_a_pods_key_opens_no_reservation_that_was_made_elsewhere(kim, job):
    refused = kim.try_ssh(hop(kim))
    assert (refused.returncode, "administratively prohibited" in refused.stderr) == (255, True), refused.stderr


def test_the_gateway_logs_its_host_key_and_the_keys_that_it_accepts(fleet, kim):
    kim.ssh("true")
    laptop, pods = fleet.laptop("kim"), fleet.find_pods(gateway.NAMESPACE)
    logs = [fleet.log(gateway.NAMESPACE, pod["metadata"]["name"]) for pod in pods]
    host_key = (laptop.home / ".ssh/known_hosts").read_text().split()[2]
    assert all(host_key in log.splitlines()[0] for log in logs)
    fingerprint = laptop.run([conda_prefix() / "bin/ssh-keygen", "-lf", ".ssh/id_ed25519.pub"]).stdout.split()[1]
    sources = re.findall(rf"Accepted publickey for \w+ from (\S+) .*{re.escape(fingerprint)}", "".join(logs))
    with socket.create_connection((fleet.settings.gateway_host, fleet.settings.gateway_port)) as connection:
        assert sources and connection.getsockname()[0] not in sources
