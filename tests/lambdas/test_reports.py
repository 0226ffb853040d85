"""How the reconciler reads agents' reports."""

import json

import pytest

from gpufleet.images.agent import expiry
from gpufleet.lambdas.times import iso

from .harness.world import pool


def says(world, **reports):
    lines = [json.dumps({"event": "status", "reports": reports}), '{"event": "sshd"}', "not JSON"]
    world.log_of = lambda _pod: "\n".join(lines)


def log_reads(world, **later):
    before = len(world.calls)
    world.wait(**later)
    return sum("pods/log" in call.name for call in world.calls[before:])


def ring(world, reservation):
    world.time += 20
    condition = {"type": "Ready", "status": "True", "lastTransitionTime": iso(world.time)}
    world.machines.set_status(world.row(reservation)["pod_name"], conditions=[condition])


@pytest.fixture
def world(region):
    return region(pool("h100", 1))


def test_each_kill_is_recorded_once_and_a_quiet_pod_is_never_read(world):
    first, _ = world.reserve(), world.reserve("bob")
    assert log_reads(world, minutes=1) == 0
    for kills in (2, 2, 3):
        says(world, memory={"ok": False, "message": "Out of memory", "kills": kills})
        ring(world, first)
        assert (log_reads(world, minutes=1), log_reads(world, minutes=1)) == (1, 0)
        assert (world.row(first)["oom_count"], world.status(first)) == (kills, "active")


def test_jupyter_has_a_url_only_while_it_runs(world):
    mine = world.reserve(jupyter_enabled=True)
    assert "jupyter_url" not in world.row(mine)
    says(world, jupyter={"ok": True, "message": "Jupyter is running"})
    world.wait(seconds=2)
    assert f"-L 8888:{world.row(mine)['pod_ip']}:8888" in world.row(mine)["jupyter_url"]
    assert log_reads(world, minutes=1) == 0

    world.act(mine, action="disable_jupyter")
    world.settle()
    assert ("jupyter_url" in world.row(mine), world.desired(mine).jupyter) == (False, False)


@pytest.mark.parametrize("answers", [True, False], ids=["it fails", "an older agent says nothing"])
def test_a_jupyter_that_does_not_start_is_reported_and_can_be_asked_for_again(world, answers):
    mine = world.reserve(jupyter_enabled=True)
    if answers:
        says(world, jupyter={"ok": False, "message": "Jupyter did not start: no jupyter-lab"})
    world.wait(minutes=0 if answers else 3)
    row = world.row(mine)
    assert (row["status"], row["jupyter_enabled"]) == ("active", False)
    assert "did not start" in row["current_detailed_status"]
    # The one read confirms that the pod has been told to stop Jupyter.
    assert (log_reads(world, minutes=1), log_reads(world, minutes=1)) == (1, 0)

    says(world, jupyter={"ok": True, "message": ""})
    world.act(mine, action="enable_jupyter")
    world.settle()
    assert {"jupyter_url", "jupyter_error"} & world.row(mine).keys() == {"jupyter_url"}


def test_a_ref_is_followed_until_its_outcome_is_known_or_for_an_hour(world):
    told = world.reserve(ref="no-such-branch", source_command="reserve")
    says(world, source={"ok": False, "message": "No such ref: [/bold]\x1b"})
    assert (log_reads(world, minutes=1), log_reads(world, minutes=1)) == (1, 0)
    assert world.row(told)["current_detailed_status"] == "No such ref: \\[/bold] "

    says(world)
    world.reserve(ref="pr/1", source_command="reserve")
    assert (log_reads(world, minutes=1), log_reads(world, hours=1)) == (1, 0)


@pytest.mark.parametrize(
    "reports",
    [
        None,
        [],
        {"memory": 1},
        {"memory": {"ok": 0, "message": 0}},
        {"memory": {"ok": False, "message": "", "kills": 1e999}},
    ],
)
def test_a_forged_log_changes_nothing(world, reports):
    mine = world.reserve()
    world.log_of = lambda _pod: json.dumps({"event": "status", "reports": reports}) + "\n" + "[" * 5000
    ring(world, mine)
    assert (log_reads(world, minutes=1), "oom_count" in world.row(mine)) == (1, False)


def test_a_log_that_cannot_be_read_is_tried_again_but_not_for_ever(world):
    ring(world, world.reserve())
    assert [log_reads(world, minutes=2) for _ in range(4)] == [1, 1, 1, 0]


def test_the_agent_does_not_repeat_the_control_planes_ordinary_warning(world, tmp_path, capsys):
    mine = world.reserve(duration_hours=1)
    world.wait(minutes=31)
    state = world.desired(mine)
    expiry.warn(state, tmp_path, world.time + 20 * 60)
    assert ("30 minutes" in world.row(mine)["warning"], state.warning) == (True, "")
    assert "15 minutes" in json.loads(capsys.readouterr().out)["message"]
