import errno
import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpufleet.images.agent import sshd, sshd_config
from gpufleet.spec import podstate


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(sshd, "time", clock)
    return clock


def test_a_crashing_sshd_is_restarted_with_backoff_which_resets_after_a_long_run(clock, monkeypatch):
    monkeypatch.setattr(os, "posix_spawn", lambda *_, **__: 7)
    server = sshd.Sshd(Path("config"), "10.0.0.1")
    delays = []
    for lifetime in [0] * 9 + [60]:
        assert server.start_if_due() is None
        server.child_ended(8, 0)
        clock.now += lifetime
        server.child_ended(7, 255)
        delays.append(server.start_if_due())
        clock.now += 11
    assert delays == pytest.approx([0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10, 0.1])


def test_the_agent_survives_a_failure_to_spawn_sshd(clock, monkeypatch, capsys):
    def refuse(*_, **__):
        raise OSError(errno.EAGAIN, "no more processes")

    monkeypatch.setattr(os, "posix_spawn", refuse)
    assert sshd.Sshd(Path("config"), "10.0.0.1").start_if_due() > 0
    assert "no more processes" in json.loads(capsys.readouterr().out)["error"]


def test_an_older_sshd_is_not_given_settings_that_it_would_refuse(tmp_path):
    newer = ("SshdSessionPath", "SshdAuthPath", "PerSourcePenalties")
    assert not any(setting in sshd_config.render("10.0.0.1", {}, tmp_path) for setting in newer)
    (tmp_path / "libexec").mkdir()
    for helper in ("sshd-session", "sshd-auth"):
        (tmp_path / "libexec" / helper).touch()
    assert all(setting in sshd_config.render("10.0.0.1", {}, tmp_path) for setting in newer)


def test_sshds_lines_become_json_without_those_about_probes(monkeypatch, capsys):
    server = sshd.Sshd(Path("config"), "10.0.0.1")
    chunks = [
        b"kex_exchange_identification: Connection closed by remote host\r\nConnection closed by 10.0.0.1 port 9\r\n",
        b'Connection closed by 10.0.0.11 port 9\r\nInvalid user "\xff',
        b'" from 10.0.0.2\r\n',
    ]
    with monkeypatch.context() as patch:
        for chunk in chunks:
            patch.setattr(os, "read", lambda *_, chunk=chunk: chunk)
            server.relay_output()
    assert [json.loads(line)["message"] for line in capsys.readouterr().out.splitlines()] == [
        "Connection closed by 10.0.0.11 port 9",
        'Invalid user "\ufffd" from 10.0.0.2',
    ]


@pytest.mark.parametrize(("peers", "kept"), [((), {"MASTER_ADDR", "MASTER_IP", "LANG"}), (("a", "b"), {"LANG"})])
def test_an_images_variables_give_way_only_to_those_that_the_pod_sets(peers, kept):
    state = podstate.DesiredState("id", "ann", "ann", (), "2027-01-15T08:00:00", peers=peers)
    image = dict.fromkeys(("MASTER_ADDR", "MASTER_IP", "GPU_DEV_USER_ID", "LANG"), "the image's")
    assert sshd_config.without_own_variables(image, state).keys() == kept
