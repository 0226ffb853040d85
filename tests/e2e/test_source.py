"""`--ref`, `submit` and `repro` with the real client. The sandbox runs no builder, so the tests run its code."""

import base64
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpufleet.images.buildcache import jobs
from gpufleet.images.buildcache.build_queue import Queue
from gpufleet.images.buildcache.dispatcher import Dispatcher
from gpufleet.images.buildcache.programs import BuildCacheError, link_atomically
from gpufleet.spec import buildcache, names, podstate
from gpufleet.spec.buildcache import ON_DEMAND

from ..images.buildcache import sample
from ..images.buildcache.farm import Farm
from .test_ssh import set_up

pytestmark = [pytest.mark.tools, pytest.mark.xdist_group("team")]
# `repro` asks this URL for a branch's commit, so the pods' git is given the local server in its place.
GITHUB = "https://github.com/pytorch/pytorch.git"
COMMAND = "mkdir -p build; cat src/unit*.cpp >build/all"
CPU = "-t cpu-x86 --no-persist"
STAGED = "while [ -e ~/.pytorch-staging ]; do sleep 0.2; done"
_shared = SimpleNamespace()


def stack(folder):
    upstream = _shared.upstream = sample.Upstream(folder / "upstream")
    env = {"GIT_CONFIG_COUNT": 1, "GIT_CONFIG_KEY_0": f"url.{upstream.url}.insteadOf", "GIT_CONFIG_VALUE_0": GITHUB}
    region = {
        "pools": {"cpu-x86": {"type": "cpu-x86", "size": {"min": 1, "max": 2}}},
        "warmPool": {"cpu-x86": 1},
        "buildCache": {"repository": upstream.url, "directory": "pytorch", "command": COMMAND, "env": env},
    }
    return {"regions": {"us-east-2": region}}


@pytest.fixture(scope="module")
def farm(team, tmp_path_factory):
    """Its store and its queue are those that the pods mount."""
    (store,) = team.state.root.glob(f"**/claims/{names.DEV_NAMESPACE}/{buildcache.STORE_CLAIM}")
    with Farm(tmp_path_factory.mktemp("farm"), _shared.upstream, COMMAND, "true") as farm:
        farm.use(replace(farm.project, directory="pytorch"))
        farm.store.root, farm.shared = store, store.with_name(names.CCACHE_CLAIM)
        yield farm


@pytest.fixture
def warm_pod(team, eventually):
    def ready():
        selector = f"{names.POD_STATE_LABEL}={names.WARM_POD},{names.POD_TYPE_LABEL}=cpu-x86"
        for pod in team.kubernetes().items(f"/api/v1/namespaces/gpu-dev/pods?labelSelector={selector}"):
            if any(
                each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", ())
            ):
                return pod["metadata"]["name"]
        return team.fire_schedules() and None

    return eventually(ready)


def test_a_pull_request_on_a_warm_pod_and_a_bad_ref_on_a_cold_one(team, farm, warm_pod, user, eventually):
    ann, bob = user("ann"), user("bob")
    merge = farm.upstream.pull_request(12, sample.unit(0, 12), submodule=34)
    (row,) = ann.reserve(f"{CPU} --ref pr/12")
    assert row["pod_name"] == warm_pod
    facts = "git rev-parse HEAD; cat ~/.pytorch-ready third_party/lib/lib.cpp; git remote get-url origin"
    seen = ann.ssh(row, f"{STAGED}; cd ~/pytorch && {facts}")
    assert seen.split()[-9:] == [merge, merge, *["int", "lib()", "{", "return", "34;", "}"], farm.upstream.url]
    assert "Read-only" in ann.ssh(row, f"touch {buildcache.REPRO_DIR}/x")
    assert ann.ssh(row, "echo $PYTHONPATH").endswith("/home/dev/.pytorch-built\n")

    farm.build()
    (row,) = bob.reserve(f"{CPU} --ref pr/404")
    seen = bob.ssh(row, f"{STAGED}; cat ~/.pytorch-staging.log; ls ~/pytorch-default/build")
    assert "the hourly archive" in seen
    assert seen.endswith("all\n")
    eventually(lambda: team.fire_schedules() or "'pr/404' is not a" in bob.row(row)["current_detailed_status"])


def test_a_job_runs_at_its_ref_or_not_at_all(farm, warm_pod, user, client, tmp_path):
    ann, merge = user("ann"), farm.upstream.pull_request(14, sample.unit(0, 14))
    set_up(ann, client, tmp_path)
    submit, job = "submit --gpu-type cpu-x86 --gpus 0 --no-persistent-disk", "git -C /home/dev/pytorch rev-parse HEAD"
    assert merge in ann.cli(f"{submit} --ref 14 --no-build -- {job}")
    job = ann.start(ann.client / "gpu-dev", *f"{submit} --ref no-such-branch --no-build -- true".split())
    output = ann.finish(job)
    assert (job.returncode, "'no-such-branch' is not a" in output, "Running on" in output) == (1, True, False), output


def test_verify_stages_a_ref_and_fails_for_one_that_does_not_exist(team, farm):
    merge = farm.upstream.pull_request(15, sample.unit(0, 15))
    command = ["gpufleet", "verify", str(team.stack_file), "--type", "cpu-x86", "--only", "prebuilt", "--ref"]
    good, bad = (team.run([*command, ref], timeout=150) for ref in ("pr/15", "pr/404"))
    assert (good.returncode, bad.returncode) == (0, 1), good.stderr + bad.stderr
    assert f"pr/15 is staged, at {merge[:12]}" in good.stderr and "has no build of" in good.stderr
    assert "~/pytorch is not at pr/404" in bad.stdout and "Staging log" in bad.stdout


@pytest.fixture
def dispatcher(team, farm, tmp_path, monkeypatch):
    """With the token of its deployed service account."""
    account = f"/api/v1/namespaces/{buildcache.NAMESPACE}/serviceaccounts/{buildcache.SERVICE}"
    (tmp_path / "token").write_text(team.kubernetes().create(f"{account}/token", {"spec": {}})["status"]["token"])
    cluster = team.client("eks").describe_cluster(name=names.Names().cluster)["cluster"]
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(cluster["certificateAuthority"]["data"]))
    monkeypatch.setattr(jobs, "_ACCOUNT", tmp_path)
    for part, value in zip(("HOST", "PORT"), cluster["endpoint"].removeprefix("https://").split(":"), strict=True):
        monkeypatch.setenv(f"KUBERNETES_SERVICE_{part}", value)

    link_atomically(farm.store.root / buildcache.QUEUE, f"{podstate.CCACHE_DIR}/{buildcache.QUEUE}")
    (farm.shared / buildcache.QUEUE).mkdir()
    (farm.shared / buildcache.QUEUE).chmod(0o777)  # On EFS, every writer is the same user.
    farm.mirrors.refresh()
    cluster_jobs = jobs.Jobs(jobs.in_cluster, farm.project.recipe, 600)
    return Dispatcher(farm.project, farm.store, farm.mirrors, Queue(farm.shared / buildcache.QUEUE), cluster_jobs)


def test_repro_gets_a_build_on_demand_from_a_pool_that_rests_at_zero(
    team, farm, dispatcher, warm_pod, user, eventually
):
    def build_nodes():
        team.fire_schedules()
        name = names.Names().group(buildcache.POOL)
        (group,) = team.client("autoscaling").describe_auto_scaling_groups(AutoScalingGroupNames=[name])[
            "AutoScalingGroups"
        ]
        return group["DesiredCapacity"]

    def builds():
        return jobs.Jobs(jobs.in_cluster, "", 0).all()

    farm.build()
    dispatcher.step(time.time())
    assert (builds(), build_nodes()) == ([], 0)

    ann, commit = user("ann"), farm.upstream.pull_request(13, {"show.py": "print(open('build/all').read())"})
    repro = ann.start(
        ann.client / "gpu-dev", "repro", "--gpu-type", "cpu-x86", "--no-connect", "pull/13/merge", "show.py"
    )
    eventually(lambda: repro.poll() is not None or dispatcher.step(time.time()) or builds())
    assert [(job.kind, job.commit) for job in builds()] == [(ON_DEMAND, commit)], ann.finish(repro)
    farm.build(commit, ON_DEMAND)
    dispatcher.step(time.time())
    output = ann.finish(repro)
    assert "off-pod build ready" in output, output
    assert "int unit0()" in output, output

    eventually(lambda: build_nodes() == 1 and builds()[0].outcome == "Complete")
    pods = f"/api/v1/namespaces/{buildcache.NAMESPACE}/pods"
    team.kubernetes().delete(f"{pods}?labelSelector={buildcache.KIND_LABEL}")
    eventually(lambda: build_nodes() == 0)
    with pytest.raises(BuildCacheError, match="403"):
        jobs.in_cluster("GET", "/api/v1/namespaces/gpu-dev/pods", None)
