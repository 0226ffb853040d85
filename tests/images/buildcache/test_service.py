"""The git cache, the dispatcher and the replication. tests/e2e/test_source.py makes Jobs in a real cluster."""

import base64
import json
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import pytest
from moto import mock_aws

from gpufleet.images.buildcache import launcher, service
from gpufleet.images.buildcache.dispatcher import Dispatcher
from gpufleet.images.buildcache.jobs import Job, Jobs
from gpufleet.images.buildcache.mirrors import Mirrors
from gpufleet.images.buildcache.programs import BuildCacheError
from gpufleet.images.buildcache.replicas import Replicas
from gpufleet.images.buildcache.service import Service, open_queue
from gpufleet.images.buildcache.store import Store
from gpufleet.spec.buildcache import HOURLY, ON_DEMAND, PORT, PROJECT_VARIABLE

from .sample import git, unit

pytestmark = pytest.mark.tools
HOUR = 3600


class Region:
    """A dispatcher, with a list in the place of Kubernetes' Jobs."""

    def __init__(self, farm):
        self.farm, self.now, self.jobs, self.clean = farm, time.time(), [], []
        self.folder = farm.store.root / "build-queue"
        farm.mirrors.refresh()

    def all(self):
        return list(self.jobs)

    def start(self, name, kind, commit, clean=False):
        self.jobs.append(Job(name, kind, commit, self.farm.project.recipe, self.now, ""))
        self.clean.append(clean)

    def log(self, job):
        return f"[1/2] of {job.name}\n"

    def step(self, seconds=10):
        """With a new dispatcher each time, as after a restart. Returns the builds that it started."""
        self.now += seconds
        farm, before = self.farm, len(self.jobs)
        Dispatcher(farm.project, farm.store, farm.mirrors, open_queue(farm.store, farm.shared), self).step(self.now)
        return [(job.kind, job.commit) for job in self.jobs[before:]]

    def finish(self, outcome="Complete"):
        if outcome == "Complete":
            self.farm.build(self.jobs[-1].commit, self.jobs[-1].kind)
        self.jobs[-1] = replace(self.jobs[-1], outcome=outcome, seconds=self.now - self.jobs[-1].created_at)

    def ask(self, name, ref):
        (self.folder / f"{name}.req").write_text(f"{ref}\n")
        self.now += 1
        os.utime(self.folder / f"{name}.req", (self.now, self.now))


@pytest.fixture
def region(farm):
    return Region(farm)


@pytest.fixture
def idle_region(region):
    region.farm.build()
    assert region.step() == []
    return region


def test_the_branch_is_built_when_it_has_moved_at_most_hourly_and_never_twice_at_once(region, upstream):
    assert region.step() == [(HOURLY, upstream.head())]
    second = upstream.commit(unit(0, 2))
    assert region.step(2 * HOUR) == []
    region.finish()
    assert region.step() == [(HOURLY, second)]
    region.finish()
    third = upstream.commit(unit(0, 3))
    assert region.step(HOUR - 60) == []
    assert region.step(60) == [(HOURLY, third)]
    region.finish()
    assert region.step(5 * HOUR) == []
    region.farm.use(replace(region.farm.project, image="another"))
    assert region.step() == [(HOURLY, third)]


def test_the_first_build_starts_as_soon_as_the_first_clone_has_finished(region, upstream, tmp_path):
    farm, mirrors = region.farm, Mirrors(tmp_path / "new", region.farm.project)
    dispatcher = Dispatcher(farm.project, farm.store, mirrors, open_queue(farm.store, farm.shared), region)
    dispatcher.step(region.now)
    assert region.jobs == []
    mirrors.refresh()
    dispatcher.step(region.now + 10)
    assert [job.commit for job in region.jobs] == [upstream.head()]


def test_a_failed_commit_is_retried_once_with_a_clean_build(region, upstream):
    for _ in range(2):
        assert region.step(HOUR) == [(HOURLY, upstream.head())]
        region.finish("Failed")
    assert region.clean == [False, True]
    assert region.step(HOUR) == []
    fixed = upstream.commit(unit(0, 2))
    assert region.step() == [(HOURLY, fixed)]


def test_a_recipe_that_always_times_out_does_not_keep_the_node_all_day(region, upstream, capsys):
    for value in (2, 3):
        assert region.step() == [(HOURLY, upstream.head())]
        region.now += 3 * HOUR
        region.finish("Failed")
        upstream.commit(unit(0, value))
    assert region.step(HOUR) == []
    assert "the last 2 failed" in capsys.readouterr().out
    region.farm.use(replace(region.farm.project, env={"TORCH_CUDA_ARCH_LIST": "9.0"}))
    assert region.step() == [(HOURLY, upstream.head())]


def test_a_job_lasts_until_its_outcome():
    metadata = {"name": "a", "creationTimestamp": "2030-01-01T00:00:00Z", "labels": {"gpufleet/build": HOURLY}}
    conditions = [
        {"type": kind, "status": "True", "lastTransitionTime": f"2030-01-01T03:00:{second}Z"}
        for kind, second in (("FailureTarget", "00"), ("Failed", "30"))
    ]
    items = [{"metadata": metadata, "status": {"conditions": conditions[:count]}} for count in (1, 2)]
    found = Jobs(lambda *_: json.dumps({"items": items}), "", 0).all()
    assert [(job.outcome, job.seconds) for job in found] == [("", 0), ("Failed", 3 * HOUR + 30)]


def test_requests_are_built_in_turn_under_the_name_that_was_asked_for(idle_region, upstream):
    first, second = (upstream.pull_request(number, unit(1, number)) for number in (2, 3))
    assert (idle_region.folder / ".worker-alive").exists()
    idle_region.ask(first[:8], "pull/2/merge")
    idle_region.ask(second, "pull/3/merge")
    assert idle_region.step() == [(ON_DEMAND, first)]
    assert idle_region.step() == []
    assert (idle_region.folder / f"{first}.log").read_text().startswith("[1/2]")
    idle_region.finish()
    assert idle_region.step() == [(ON_DEMAND, second)]
    assert (idle_region.farm.store.root / f"by-sha/{first[:8]}.sha").read_text() == f"{first}\n"
    assert [path.stem for path in idle_region.folder.glob("*.req")] == [second]

    idle_region.finish("Failed")
    assert idle_region.step() == []
    assert (idle_region.folder / f"{second}.log").read_text().endswith("error: the build failed\n")
    assert not list(idle_region.folder.glob("*.req"))
    idle_region.ask(second, "pull/3/merge")
    assert idle_region.step() == [(ON_DEMAND, second)]


def test_a_request_for_an_unknown_commit_is_rejected(idle_region):
    idle_region.ask("a" * 40, "--upload-pack=x")
    idle_region.ask("not-a-commit", "main")
    assert idle_region.step() == []
    assert "is not a branch, tag, commit" in (idle_region.folder / f"{'a' * 40}.log").read_text()
    assert not (idle_region.folder / f"{'a' * 40}.req").exists()


def test_odd_files_in_the_queue_neither_stop_it_nor_lead_into_the_store(idle_region):
    farm, queue = idle_region.farm, idle_region.farm.shared / "build-queue"
    archive = farm.store.path(HOURLY, farm.store.entries(HOURLY)[0])
    before = archive.read_bytes()
    os.mkfifo(queue / f"{'b' * 40}.req")
    (queue / f"{'c' * 40}.req").mkdir()
    (queue / f"{'d' * 40}.req").symlink_to(archive)
    (queue / f"{'a' * 40}.log").symlink_to(archive)
    idle_region.ask("a" * 40, "main")
    assert idle_region.step() == []
    queue.rename(farm.shared / "elsewhere")
    queue.symlink_to(archive.parent)
    assert idle_region.step() == []
    assert archive.read_bytes() == before
    assert len(list(archive.parent.iterdir())) == 2


@pytest.mark.parametrize("protocol", ["0", "2"])
def test_the_git_cache_serves_a_project_and_its_submodules_while_their_host_is_down(farm, tmp_path, protocol):
    farm.mirrors.refresh()
    farm.upstream.__exit__()
    options = ["-c", f"protocol.version={protocol}"]
    for mirror in farm.mirrors.ready():
        options += ["-c", f"url.{farm.project.git_cache}/{mirror.folder.name}.insteadOf={mirror.url}"]
    git(tmp_path, *options, "clone", "--quiet", "--recurse-submodules", farm.upstream.url, "clone")
    assert (tmp_path / "clone/third_party/lib/lib.cpp").exists()
    with pytest.raises(subprocess.CalledProcessError):
        git(tmp_path / "clone", *options, "push", "--quiet", "origin", "HEAD:refs/heads/mine")


def test_the_service_and_the_daemon_set_as_their_containers_start_them(farm, capsys):
    built, address = farm.build(), f"127.77.{os.getpid() >> 8 & 255}.{os.getpid() & 255}"
    farm.use(replace(farm.project, git_cache=f"http://{address}:{PORT}"))
    start = [sys.executable, "-I", launcher.__file__, "--store", farm.store.root]
    steps = (["serve", Service().to_json(), "--address", address], ["snapshot", "--trees", farm.trees])
    variables = os.environ | {PROJECT_VARIABLE: farm.project.to_json()}
    processes = [subprocess.Popen([*start, *step], env=variables) for step in steps]
    try:
        deadline = time.monotonic() + 60
        while len(list(farm.store.root.glob("git/*.git"))) < 2 or farm.node.entries() != [built]:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        farm.upstream.pull_request(1, unit(0, 2))
        capsys.readouterr()
        assert "last built at" in farm.stage("pr/1")
        assert "git cache" not in capsys.readouterr().out
        scrape = HTTPConnection(address, PORT)
        scrape.request("GET", "/metrics")
        with scrape.getresponse() as reply:
            assert reply.headers["Content-Type"] == "text/plain; version=0.0.4"
            assert f"gpufleet_prebuild_timestamp_seconds {built.created_at:.0f}\n" in reply.read().decode()
    finally:
        for process in processes:
            process.terminate()
    assert [process.wait(30) for process in processes] == [143, 143]


def test_the_git_cache_refuses_what_is_not_a_fetch(farm):
    def status(method, path, **headers):
        connection = HTTPConnection(*farm.server.server_address)
        connection.request(method, path, "0000" if method == "POST" else None, headers)
        return connection.getresponse().status

    assert status("GET", "/resolve?ref=main") == 502
    farm.mirrors.refresh()
    mirror = farm.mirrors.main.folder.name
    assert status("GET", "/resolve?ref=main") == 200
    assert {status("GET", path) for path in ("/resolve", f"/{mirror}/config", "/../ccache")} == {404}
    assert status("POST", f"/{mirror}/git-upload-pack", **{"Content-Length": str(1 << 30)}) == 400
    assert status("POST", f"/{mirror}/git-upload-pack", **{"Content-Encoding": "gzip"}) == 400


def test_the_token_goes_only_to_the_repositorys_host(farm, tmp_path):
    seen = {}

    class Host(BaseHTTPRequestHandler):
        def do_GET(self):
            seen[self.server.server_port] = self.headers["Authorization"]
            self.send_error(404)

    own, other = (HTTPServer(("127.0.0.1", 0), Host) for _ in range(2))
    project = replace(farm.project, repository=f"http://127.0.0.1:{own.server_port}/app")
    mirrors = Mirrors(tmp_path / "mirrors", project, lambda: "s3cret")
    for host in (own, other):
        threading.Thread(target=host.handle_request, daemon=True).start()
        with host, pytest.raises(BuildCacheError, match="not found"):
            mirrors.update(replace(mirrors.main, url=f"http://127.0.0.1:{host.server_port}/app"))
    login = base64.b64encode(b"x-access-token:s3cret").decode()
    assert seen == {own.server_port: f"Basic {login}", other.server_port: None}


def test_the_token_is_read_in_each_form_that_people_store(monkeypatch):
    with mock_aws():
        secrets = boto3.Session("testing", "testing", region_name="eu-west-1").client("secretsmanager")
        monkeypatch.setattr(service, "_client", lambda *key: {("secretsmanager", "eu-west-1"): secrets}[key])
        arn = secrets.create_secret(Name="git")["ARN"]

        def read(text):
            secrets.put_secret_value(SecretId=arn, SecretString=text)
            return Service(token_secret=arn).token()

        assert read("s3cret\r\n") == read('{"token": "s3cret"}') == "s3cret"
        assert read("ann:s3cret") == read('{"Username": "ann", "Password": "s3cret"}') == "ann:s3cret"
        for text in ('{"a": "s3cret", "b": "s3cret"}', '{"token": s3cret'):
            with pytest.raises(BuildCacheError, match="must hold a token") as refusal:
                read(text)
            assert "s3cret" not in str(refusal.value)
        with pytest.raises(BuildCacheError, match=r"tokenSecret cannot be read.*ResourceNotFound"):
            Service(token_secret=arn.replace(":git-", ":other-")).token()


def test_another_region_takes_the_primarys_trees_and_no_damaged_one(farm, tmp_path):
    (tmp_path / "far").mkdir()
    far = Store(tmp_path / "far", farm.project)
    with mock_aws():
        s3 = boto3.Session("testing", "testing", region_name="us-east-1").client("s3")
        s3.create_bucket(Bucket="trees")
        primary, follower = (Replicas(s3, "trees", store, farm.project) for store in (farm.store, far))
        built = []
        for value in range(3):
            farm.upstream.commit(unit(0, value + 2))
            built.append(farm.build())
            primary.push()
        farm.build(farm.upstream.pull_request(1, unit(1, 9)), ON_DEMAND)
        primary.push()
        assert s3.list_objects_v2(Bucket="trees")["KeyCount"] == 4
        assert json.load(s3.get_object(Bucket="trees", Key=f"{built[2].name}.json")["Body"])["size"] == built[2].size
        s3.put_object(Bucket="trees", Key=f"{built[2].name}.tar.zst", Body=bytes(built[2].size))
        follower.pull()
    assert far.entries(HOURLY) == [built[1]]
    farm.store = far
    assert farm.stage().endswith(", built.")
    assert git(farm.tree, "rev-parse", "HEAD") == built[1].commit
