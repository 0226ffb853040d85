import base64
import json

import pytest

from gpufleet.images.agent import desired_state, session
from gpufleet.spec.podstate import DesiredState


def key(kind="ssh-ed25519", inner=None, body=b"\0\0\0\x20" + bytes(32)):
    inner = (inner or kind).encode()
    return f"{kind} {base64.b64encode(len(inner).to_bytes(4, 'big') + inner + body).decode()}"


def claim(*keys):
    return DesiredState("r-1", "ada", "ada-gh", keys, "2999-01-01T00:00:00Z").to_json()


def admitted(path):
    return [line.rpartition('" ')[2] for line in session.authorized_keys(path)]


class Clock:
    def __init__(self):
        self.now = 0.0
        self.on_tick = lambda: None

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        self.on_tick()


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(desired_state, "time", Clock())
    return desired_state.time


@pytest.fixture
def path(tmp_path):
    return tmp_path / "desired.json"


@pytest.mark.parametrize("content", [None, "", "\n"])
def test_with_no_owner_a_login_gives_up_before_sshd_does(clock, path, content):
    if content is not None:
        path.write_text(content)
    assert admitted(path) == []
    assert clock.now == pytest.approx(100, abs=0.05)


@pytest.mark.parametrize("shown_at", [2, 90], ids=["written again", "at the kubelet's resync"])
def test_the_wait_ends_as_soon_as_the_claim_shows(clock, path, shown_at):
    clock.on_tick = lambda: clock.now >= shown_at and path.write_text(claim(key()))
    assert admitted(path) == [key()]
    assert clock.now == pytest.approx(shown_at, abs=0.05)


@pytest.mark.parametrize(
    "malformed",
    [
        f'command="id" {key()}',
        f"cert-authority {key()}",
        f"{key()}\n{key('ssh-rsa')}",
        f"{key()}\n",
        f"{key()} comment",
        key("ssh-dss"),
        key("ssh-rsa", inner="ssh-ed25519"),
        key(body=b""),
        "ssh-ed25519 é",
        "",
        None,
        [key()],
    ],
)
def test_a_malformed_key_is_dropped_and_the_others_pass(path, malformed):
    good = [key("ecdsa-sha2-nistp256"), key("sk-ssh-ed25519@openssh.com")]
    path.write_text(claim(good[0], malformed, good[1]))
    assert admitted(path) == good


@pytest.mark.parametrize(
    "content",
    [b"{", b"null", b"[]", b'"keys"', b"{}", b'{"keys": 1}', b"\xff", pytest.param(b"[" * 100_000, id="deep")],
)
def test_a_bad_annotation_admits_nobody_at_once(clock, path, content):
    path.write_bytes(content)
    with pytest.raises(desired_state.BadDesiredState):
        desired_state.read(path)
    assert (admitted(path), clock.now) == ([], 0)


def test_a_newer_control_planes_fields_are_ignored(path):
    path.write_text(json.dumps({**json.loads(claim(key())), "from_the_future": {}}))
    assert admitted(path) == [key()]


@pytest.mark.parametrize(("prepared_at", "waited"), [(2, 2), (60, desired_state.CHANGE_WAIT_SECONDS)])
def test_a_login_waits_briefly_for_a_restored_disks_repair(path, clock, monkeypatch, prepared_at, waited):
    monkeypatch.setattr(session, "HOME_PREPARED", marker := path.with_name("prepared"))
    state = DesiredState("r-1", "ada", "gh", (key(),), "2999-01-01T00:00:00Z", disk="old", disk_restored=True)
    path.write_text(state.to_json())
    clock.on_tick = lambda: clock.now >= prepared_at and marker.touch()

    assert (admitted(path), clock.now) == ([key()], pytest.approx(waited, abs=0.1))
