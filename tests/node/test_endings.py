"""Jobs save at every kind of ending, and a reservation outlasts a reboot. It all runs at once, to share the waits."""

import json
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

import pytest
import urllib3
from websockets.sync.client import connect

from gpufleet.lambdas.reconciler import idleness
from gpufleet.lambdas.times import HOUR, MINUTE, epoch, iso
from gpufleet.spec import names, podstate
from gpufleet.spec.settings import Market

from ..lambdas.harness import homes
from .harness.waiting import until

REASONS = ("expired", "cancelled", "idle", "spot", "capacity-block", "stopped")
JOBS = ("tmux", "terminal", "notebook", "nohup")
SAVE_SECONDS = 20
SOURCE = (Path(__file__).parents[1] / "saving_job.py").read_text()


def folder(reason):
    """The cancelled reservation saves to its disk, and the others to personal storage."""
    return podstate.HOME if reason == "cancelled" else f"{podstate.PERSONAL_DIR}/{reason}"


def start_cell(reservation, port, code):
    """Leaves the cell running, with no browser attached."""
    forward = f"-L{port}:localhost:{podstate.JUPYTER_PORT}"
    with reservation.start_ssh(f"{podstate.AGENT_COMMAND[0]} jupyter --stay", forward) as tunnel:
        try:
            link = re.search(r"\?token=\w+", tunnel.stdout.readline())
            assert link, tunnel.stderr.read()
            api = f"localhost:{port}/api/kernels"
            kernel = urllib3.request("POST", f"http://{api}{link[0]}", timeout=180).json()["id"]
            header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "session": "test", "version": "5.3"}
            request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
            with connect(f"ws://{api}/{kernel}/channels{link[0]}", proxy=None, open_timeout=180) as channels:
                channels.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
                while json.loads(channels.recv(180))["msg_type"] != "execute_input":
                    pass
        finally:
            tunnel.terminate()


def start_jobs(cleanup, reason, reservation):
    """Returns the ssh process of the terminal. Both it and tmux have a shell that outlives the job."""
    where = folder(reason)
    job = f"cd {where} && python3 saving_job.py {{}} {SAVE_SECONDS}".format
    reservation.wait_for("active")
    reservation.ssh(f"until mkdir -p {where}; do sleep 1; done; cat > {where}/saving_job.py", stdin=SOURCE)
    reservation.ssh(f"tmux new -d && tmux send-keys '{job('tmux')}' Enter; nohup sh -c '{job('nohup')}' &>/dev/null &")
    terminal = cleanup.enter_context(reservation.start_ssh(None, "-tt"))
    cleanup.callback(terminal.kill)
    print(job("terminal"), file=terminal.stdin, flush=True)
    cell = f"%cd {where}\nimport saving_job\nsaving_job.train('notebook', {SAVE_SECONDS})"
    start_cell(reservation, 18888 + REASONS.index(reason), cell)
    reservation.ssh(f"cd {where}; for job in {' '.join(JOBS)}; do until test -e $job.ready; do sleep 1; done; done")
    return terminal


@contextmanager
def found_idle(fleet, reservation):
    """Stands in for an hour without use, which Prometheus and the agent would report."""

    def choose(_run, active, *_):
        return [group for group in active if group[0].reservation_id == reservation.id]

    settings = fleet.settings.monitoring
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(idleness, "_choose", choose)
        patch.setattr(idleness, "_CHECK_INTERVAL", 0)
        fleet.configure(monitoring=replace(settings, idle_minutes=60, warning_minutes=0))
        yield
        fleet.configure(monitoring=settings)


def on(node):
    return {"node_labels": {"kubernetes.io/hostname": node.name}}


def end_all(fleet, ending, block):
    """Returns a reservation that waited for the GPUs of the first node."""
    successor = fleet.ask(gpu_count=8, **on(ending["idle"].node))
    with found_idle(fleet, ending["idle"]):
        until(lambda: fleet.tick() and ending["idle"].status != "active", lambda: successor.row, every=1)
    ending["cancelled"].cancel()
    ending["expired"].edit_row(expires_at=iso(time.time() - podstate.OVERTIME_SECONDS))
    fleet.api.delete(f"/api/v1/namespaces/{names.DEV_NAMESPACE}/pods/{ending['stopped'].row['pod_name']}")
    fleet.machines.blocks[block] = ("active", time.time() + 40 * MINUTE)
    fleet.spot_notice(ending["spot"].node)
    return successor


@pytest.fixture(scope="module")
def story(fleet):
    (first,) = fleet.nodes.values()
    with ExitStack() as cleanup, ThreadPoolExecutor(len(REASONS)) as threads:
        _, in_block, crashing = threads.map(fleet.launch, ("l4-spot", "t4", "t4"))
        fleet.machines.blocks["cr-1"] = ("active", time.time() + 24 * HOUR)
        labels = {names.MARKET_LABEL: Market.CAPACITY_BLOCK, names.CAPACITY_LABEL: "cr-1"}
        fleet.kubernetes("PATCH", f"/api/v1/nodes/{in_block.name}", {}, {"metadata": {"labels": labels}})
        kept = fleet.ask("bob", "t4", disk_name="thesis", **on(crashing))
        scratch = fleet.ask("bob", "t4", **on(crashing))
        shapes = {
            "cancelled": {"disk_name": "saves", **on(first)},
            "spot": {"gpu_type": "l4", "spot": True},
            "capacity-block": {"gpu_type": "t4", **on(in_block)},
        }
        ending = {reason: fleet.ask(jupyter_enabled=True, **shapes.get(reason, on(first))) for reason in REASONS}
        starting = {reason: threads.submit(start_jobs, cleanup, reason, each) for reason, each in ending.items()}

        scratch.wait_for("active")
        kept.wait_for("active").ssh("echo draft > thesis; touch /workspace/scratch")
        before = kept.row
        crashing.power_off()

        terminals = {reason: started.result() for reason, started in starting.items()}
        successor = end_all(fleet, ending, "cr-1")
        gone = threads.map(await_end, ending.values())
        # On a spot machine, an open session would keep the pod until the deadline.
        screen = "".join(takewhile(lambda line: "has saved" not in line, terminals["spot"].stdout))
        terminals["spot"].kill()

        outage = until(lambda: fleet.tick() and kept.row.get("warning"), lambda: kept.row, every=2)
        crashing.power_on()
        gone_at = dict(zip(REASONS, gone, strict=True))
    successor.wait_for("active")
    return SimpleNamespace(**locals())


def await_end(reservation):
    reservation.wait_until_gone()
    return time.time()


def saves(fleet, story, reason):
    if reason != "cancelled":
        texts = story.successor.ssh(f"cd {folder(reason)}; for job in {' '.join(JOBS)}; do cat $job.saved; echo; done")
        return [json.loads(text) for text in texts.splitlines() if text]
    (snapshot,) = until(lambda: homes.disks(fleet)["saves"]["snapshots"])
    return [json.loads((fleet.storage.files(snapshot) / f"{job}.saved").read_text()) for job in JOBS]


@pytest.mark.parametrize("reason", REASONS)
def test_every_job_gets_the_notice_and_one_signal_and_finishes_its_save(fleet, story, reason):
    saved, row = saves(fleet, story, reason), story.ending[reason].row

    assert [(each["reason"], each["signals"]) for each in saved] == [(reason, 1)] * len(JOBS)
    (deadline,) = {each["deadline_epoch"] for each in saved}
    assert story.gone_at[reason] < deadline, "an idle shell or kernel held the pod"
    if reason != "stopped":
        assert saved[0]["message"] == row["failure_reason"]
        assert (deadline - epoch(row["reservation_ended"]) > 118) == (reason != "spot")


def test_a_terminal_is_told(story):
    assert "This reservation has ended. Spot preempted" in story.screen


def test_the_disks_listing_has_what_the_jobs_saved(fleet, story):
    listing = fleet.storage.objects[homes.disks(fleet)["saves"]["latest_snapshot_content_s3"]].decode()
    assert [job for job in JOBS if f"{job}.saved" not in listing] == []


def test_the_next_user_starts_at_the_first_attempt(story):
    assert story.successor.row["failed_starts"] == 0


def test_users_are_told_while_their_machine_is_down(story):
    assert story.outage.startswith("Its machine has been out of service since")


def test_after_a_reboot_a_reservation_with_a_disk_starts_again_and_one_without_is_told_why(fleet, story):
    kept, before = story.kept, story.before
    story.crashing.wait_until_ready()
    until(lambda: fleet.tick() and kept.row.get("restarted_at"), lambda: kept.row, every=2)

    assert kept.ssh("cat thesis; find /workspace -name scratch") == "draft"
    assert (kept.status, kept.row["expires_at"]) == ("active", before["expires_at"])
    assert kept.row["warning"].startswith("This machine restarted")
    assert story.scratch.wait_for("failed").row["failure_reason"].startswith("Its machine restarted or shut down")
