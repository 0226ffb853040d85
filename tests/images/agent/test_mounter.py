"""Real mounts, seen from a container that was running before them. Needs root."""

import ctypes
import http.client
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from werkzeug.wrappers import Response

from gpufleet.images.agent import mounter
from gpufleet.lambdas.pods.personal import with_personal_mount
from gpufleet.sandbox.web import WebServer
from gpufleet.spec import podstate

CLONE_NEWNS = 0x20000


def pod(name, user=None, warm=True):
    state = user and podstate.DesiredState("r-1", user, "gh", (), "2030-01-01T00:00:00Z")
    spec = with_personal_mount({"containers": [{"volumeMounts": []}], "volumes": []}, name, None if warm else state)
    return {"metadata": {"annotations": {podstate.DESIRED_ANNOTATION: state.to_json()} if state else {}}, "spec": spec}


def test_no_two_users_share_a_folder_of_the_store_or_of_a_node():
    users = ["ann", "ann@a.example", "ann@b.example", "..", "../user-ann", "a/b", "a%2Fb"]
    slots, folders = zip(*(mounter.assignment(pod("same-name", user, warm=False)) for user in users), strict=True)
    assert len(set(slots)) == len(set(folders)) == len(users)
    assert all(Path("/store", folder).resolve().parent == Path("/store") for folder in folders)
    assert mounter.assignment({"metadata": {}, "spec": {"volumes": [{"hostPath": {"path": "/etc"}}]}}) is None


def test_it_lists_one_nodes_pods_and_watches_from_there():
    asked = []

    def api(request):
        asked.append((request.headers["Authorization"], dict(request.args)))
        listed = json.dumps({"metadata": {"resourceVersion": "7"}, "items": [pod("a")]})
        return Response([listed, '{"type": "MODIFIED"}\n', "expired"][len(asked) - 1], 401 if len(asked) == 3 else 200)

    server, tokens = WebServer(api), iter("abc")
    try:
        pods = mounter.Pods(lambda: http.client.HTTPConnection("127.0.0.1", server.port), tokens.__next__, "dev", "n1")
        assert len(pods.read()) == 1
        pods.await_change()
        with pytest.raises(OSError, match="answered 401"):
            pods.read()
    finally:
        server.stop()
    assert [token for token, _ in asked] == ["Bearer a", "Bearer b", "Bearer c"]
    assert asked[1][1].items() >= {"fieldSelector": "spec.nodeName=n1", "resourceVersion": "7", "watch": "1"}.items()


def test_a_slot_that_hangs_delays_no_other_and_is_not_tried_twice(tmp_path, monkeypatch):
    freed, tried = threading.Event(), []
    monkeypatch.setattr(mounter, "_CHANGE_SECONDS", 0.01)
    monkeypatch.setattr(mounter, "_attach", lambda _, folder: (tried.append(folder.name), freed.wait()))
    try:
        for pods in ([pod("a", "ann")], [pod("a", "ann"), pod("b", "bob")]):
            assert not mounter.sync(Path("/proc"), tmp_path, pods.copy)
    finally:
        freed.set()
        for thread in threading.enumerate():
            if thread.name in {mounter.assignment(each)[0] for each in pods}:
                thread.join()
    assert sorted(tried) == ["user-ann", "user-bob"]


def mount(*words):
    subprocess.run(["mount", *words], check=True)


class Container:
    """A shell that sees one folder of the node as Kubernetes' HostToContainer shows it."""

    def __init__(self, stack, slot, inside):
        slot.mkdir(exist_ok=True)
        command = ["unshare", "--mount", "--propagation=slave", "sh"]
        self._shell = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        )
        self.run(f"mount --rbind {slot} {inside}")

    def run(self, command):
        self._shell.stdin.write(f"echo $({command})\n")
        return self._shell.stdout.readline().strip()


def on_a_node(tmp_path, stack):
    # This thread alone gets mounts of its own, which end with it.
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    mount("--make-rprivate", "/")
    store, slots, inside, efs = (tmp_path / name for name in ("store", "slots", "inside", "efs"))
    for folder in (store, slots, inside, efs):
        folder.mkdir()
    mount("-t", "tmpfs", "efs", store)
    mount("-t", "tmpfs", "--make-shared", "node", slots)
    first, second = (Container(stack, slots / mounter.assignment(pod(name))[0], inside) for name in "ab")

    assert mounter.sync(store, slots, lambda: [pod("a"), pod("b")])
    assert list(store.iterdir()) == []
    for _ in range(2):
        assert mounter.sync(store, slots, lambda: [pod("a", "ann"), pod("b", "bob")])
    first.run(f"echo work > {inside}/notes")
    assert ((store / "user-ann/notes").read_text(), second.run(f"ls -A {inside}")) == ("work\n", "")
    assert first.run(f"grep -c ' {inside} ' /proc/self/mountinfo") == "2"

    with pytest.raises(ZeroDivisionError):
        mounter.sync(store, slots, lambda: 1 / 0)
    assert first.run(f"cat {inside}/notes") == "work"

    # A cold pod's container, like one that has restarted, starts after its folder is mounted.
    cold = pod("c", "bob", warm=False)
    assert mounter.sync(store, slots, lambda: [pod("a", "ann"), pod("b", "bob"), cold])
    third = Container(stack, slots / mounter.assignment(cold)[0], inside)

    # A new mounter has a new mount of the store.
    mount("-t", "tmpfs", "efs", efs)
    (efs / "user-bob").mkdir()
    (efs / "user-bob/renewed").touch()
    for _ in range(2):
        assert mounter.sync(efs, slots, lambda: [pod("b", "bob"), cold])
    assert [each.run(f"ls {inside}") for each in (second, third)] == ["renewed"] * 2
    assert third.run(f"grep -c ' {inside} ' /proc/self/mountinfo") == "2"
    assert ((store / "user-ann/notes").exists(), len(list(slots.iterdir()))) == (True, 2)

    assert mounter.sync(efs, slots, list)
    assert (list(slots.iterdir()), (efs / "user-bob/renewed").exists()) == ([], True)


@pytest.mark.tools
def test_a_running_pod_gets_its_owners_files_which_survive_it(tmp_path):
    with ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        thread.submit(on_a_node, tmp_path, stack).result()
