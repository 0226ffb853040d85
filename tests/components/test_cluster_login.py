"""The wait for a cluster to let the deployer in. tests/e2e/test_lifecycle.py runs it against a real API server."""

from types import SimpleNamespace

import boto3
import pytest
import urllib3

from gpufleet.awsclient import cluster
from gpufleet.awsclient.session import OperationError
from gpufleet.components.region import cluster_login
from gpufleet.lambdas.clients.kubernetes import KubernetesError

ROLE = "arn:aws:iam::123456789012:role/"
INPUTS = {"region": "us-west-2", "cluster": "c", "endpoint": "", "authority": "", "admins": [f"{ROLE}ci/admin"]}
UNKNOWN, UNREACHABLE = KubernetesError(401, "Unauthorized"), KubernetesError(0, "timed out")


@pytest.fixture
def log_in(monkeypatch):
    def run(role, answers, listed=()):
        """Returns the answers that were not needed."""
        answers = list(answers)

        def send(*_):
            if isinstance(answer := answers.pop(0), Exception):
                raise answer
            return {"status": {"allowed": answer}}

        pages = SimpleNamespace(search=lambda _: listed)
        client = SimpleNamespace(
            get_caller_identity=lambda: {"Arn": f"arn:aws:sts::123456789012:assumed-role/{role}/ann"},
            get_paginator=lambda _: SimpleNamespace(paginate=lambda **_: pages),
        )
        monkeypatch.setattr(cluster_login, "session", lambda _: SimpleNamespace(client=lambda _: client))
        monkeypatch.setattr(cluster_login, "polling", lambda _: range(5))
        monkeypatch.setattr(cluster, "connect", lambda *_: send)
        cluster_login.ClusterLoginProvider().run(INPUTS)
        return answers

    return run


def test_it_waits_until_every_api_server_agrees(log_in):
    assert log_in("admin", [UNREACHABLE, UNKNOWN, False, True, UNKNOWN, *[True] * 6]) == [True]


def test_the_creator_is_waited_for_but_a_stranger_is_not(log_in):
    assert log_in("creator", [UNKNOWN, *[True] * 5], listed=[f"{ROLE}creator"]) == []
    with pytest.raises(OperationError, match=r"role/other/ann deploy, as it has no access entry. Add .* `admins`"):
        log_in("other", [UNKNOWN])


def test_an_unreachable_cluster_points_to_the_allowed_addresses(log_in):
    with pytest.raises(OperationError, match=r"after 5 minutes. No answer .* `apiAllowedCidrs`"):
        log_in("admin", [UNREACHABLE] * 5)


def test_kubernetes_objects_wait_for_the_login_and_workloads_for_the_system_nodes(small):
    login, nodes = small.one(":ClusterLogin"), small.one(":SystemNodes")
    objects = [each for each in small.resources if each.type.startswith("kubernetes:")]
    assert {login in small.needs(each) for each in objects} == {True}
    for each in (small.one(":Addon", "coredns"), small.one("autoscaling/attachment:Attachment")):
        assert nodes in small.needs(each)


@pytest.mark.parametrize(("no_proxy", "proxied"), [("", True), (".eks.invalid", False)])
def test_the_connection_honours_the_proxy_settings(monkeypatch, no_proxy, proxied):
    monkeypatch.setenv("https_proxy", "ann:a%40b@127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    monkeypatch.setattr(cluster, "Https", lambda _, __, ___, manager=urllib3.PoolManager: manager())
    made = cluster.connect(boto3.Session(), "c", "https://api.eks.invalid", "")
    login = urllib3.make_headers(proxy_basic_auth="ann:a@b")
    assert getattr(made, "proxy_headers", None) == (login if proxied else None)
