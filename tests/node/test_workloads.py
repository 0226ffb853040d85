"""What a deployment runs beside the dev pods: the gateway, the pre-puller and the compiler cache's trim."""

import shlex

import pytest

from gpufleet.spec import gateway, names, podstate

from .harness.jobs import run_cron_job
from .harness.waiting import until


@pytest.fixture(scope="module")
def ann(fleet):
    return fleet.claim("ann")


@pytest.fixture(scope="module")
def bob(fleet):
    return fleet.claim("bob")


def to_gateway(reservation):
    """The options and the host with which the row's command logs in to the gateway."""
    words = shlex.split(next(word for word in reservation.command() if word.startswith("ProxyCommand=")))
    return words[words.index("-p") :]


def test_a_key_takes_its_holder_to_their_own_pods_sshd_and_nowhere_else(fleet, ann, bob):
    def through_gateway(*options, command=()):
        done = fleet.laptop("bob").run(["ssh", *options, *to_gateway(bob), *command])
        return done.stdout + done.stderr

    hers, his = ann.row, bob.row
    assert "SSH-2.0-OpenSSH" in through_gateway("-W", f"{his['pod_name']}:2222")
    for target in (f"{hers['pod_name']}:2222", f"{hers['pod_ip']}:2222", f"{his['pod_name']}:8099"):
        assert "administratively prohibited" in through_gateway("-W", target)
    assert "open failed" in through_gateway(command=["true"])
    reverse = ("-N", "-o", "ExitOnForwardFailure=yes", "-R", f"0:{his['pod_ip']}:2222")
    assert "remote port forwarding failed" in through_gateway(*reverse)
    assert f"{gateway.USER}@{fleet.settings.gateway_host}: Permission denied" in ann.try_ssh("true", user="eve").stderr


def test_a_replaced_gateway_keeps_the_host_key_and_lets_open_sessions_finish(fleet, ann):
    with ann.start_ssh("cat") as session:

        def echoes(line):
            print(line, file=session.stdin, flush=True)
            return session.stdout.readline() == f"{line}\n"

        assert echoes("before")
        known = (fleet.laptop("ann").home / ".ssh/known_hosts").read_text()
        fleet.api.delete(f"/api/v1/namespaces/{gateway.NAMESPACE}/pods")
        fleet.wait_for_pods(gateway.NAMESPACE, count=2)
        assert echoes("after")
        # kube-proxy follows the new replicas within a second. Until then an old one may get a connection.
        until(lambda: ann.try_ssh("true").returncode == 0, "no login through the new replicas")
        assert (fleet.laptop("ann").home / ".ssh/known_hosts").read_text() == known != ""
        session.stdin.close()
    until(lambda: len(fleet.find_pods(gateway.NAMESPACE)) == 2, "a replica with no session stays")


def test_the_gateways_image_has_what_its_tunnel_imports(fleet):
    """The tunnel runs only in a fleet that has a domain."""
    pod = fleet.wait_for_pods(gateway.NAMESPACE)[0]
    container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    program = f"import sys; sys.path.insert(0, '{gateway.FOLDER}/app'); import gpufleet.images.gateway.tunnel"
    python = (f"{gateway.FOLDER}/bin/python", "-IS", "-c", program)
    fleet.system_node.run("ctr", "--namespace=k8s.io", "tasks", "exec", "--exec-id=imports", container, *python)


def test_the_pre_puller_runs_the_images_of_dev_pods(fleet, ann):
    pods = fleet.wait_for_pods(names.MANAGEMENT_NAMESPACE, "app=pre-puller")
    (puller,) = (pod["status"] for pod in pods if pod["spec"]["nodeName"] == ann.node.name)
    status = ann.pod["status"]
    used = {each["imageID"] for each in (*status["initContainerStatuses"], *status["containerStatuses"])}
    assert {each["imageID"] for each in puller["containerStatuses"]} == used
    assert len(used) == 2


def test_users_share_a_compiler_cache_that_the_trim_job_can_clean(fleet, ann, bob):
    compile_it = "echo 'int answer() { return 42; }' > a.c && gcc -c a.c && ccache --print-stats"
    assert "remote_storage_write\t0" not in ann.ssh(compile_it)
    assert "remote_storage_hit\t1" in bob.ssh(compile_it)
    bob.ssh(f"touch {podstate.CCACHE_DIR}/ccache.conf")
    run_cron_job(fleet, names.MANAGEMENT_NAMESPACE, "ccache-trim")
    left = ann.ssh(f"find {podstate.CCACHE_DIR} -type f").splitlines()
    assert left
    assert f"{podstate.CCACHE_DIR}/ccache.conf" not in left


def test_pods_that_share_a_node_get_different_gpus_and_only_their_owners_storage(ann, bob):
    assert ann.node is bob.node
    devices = {each.ssh("printenv NVIDIA_VISIBLE_DEVICES") for each in (ann, bob)}
    assert len(devices - {"void"}) == 2
    for each in (ann, bob):
        until(lambda each=each: each.try_ssh(f"test -d /shared-personal/{each.user}").returncode == 0)
        each.ssh(f"touch /shared-personal/{each.user}.mark")
    assert [each.ssh("cd /shared-personal; ls *.mark") for each in (ann, bob)] == ["ann.mark", "bob.mark"]
    assert "No such file" in ann.try_ssh(f"ls {gateway.ACCOUNT_DIR}").stderr
