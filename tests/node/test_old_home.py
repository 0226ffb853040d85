"""A disk that gpu-dev's backend left, with the shell files of tests/images/agent/old_home."""

import os
import shutil
from pathlib import Path

import pytest

from gpufleet.spec import podstate

from .harness.waiting import until

OLD = Path(__file__).parents[1] / "images/agent/old_home"
FACTS = "echo $GPU_DEV_RESERVATION_ID ${MASTER_ADDR-unset} ${AWS_WEB_IDENTITY_TOKEN_FILE-unset} $CUDA_HOME $MINE"
JUPYTER = "curl -so /dev/null -w '%{{http_code}}' $POD_IP:8888/api/contents\\?token={}"
NOISE = ("no such file", "not found", "old pod's", "$fg")


@pytest.fixture(scope="module")
def olga(fleet):
    """She is not the usual user, since her dotfiles are backed up and would reach other tests' homes."""
    tags = {"gpu-dev-user": "olga", "disk_name": "old"}
    home = fleet.storage.files(fleet.storage.add_snapshot(tags))
    for name in ("shell_env", "bashrc", "zshenv", "zshrc", "bashrc_ext", "zshrc_ext"):
        shutil.copy(OLD / ("rc_ext" if name.endswith("_ext") else name), home / f".{name}")
    (home / ".jupyter").mkdir()
    (home / ".jupyter/jupyter_lab_config.py").write_text("c.ServerApp.token = 'old'\nc.ServerApp.base_url = '/old'\n")
    # The files that the backend rewrote may belong to root.
    for path in (home, *home.rglob("*")):
        if not path.name.endswith("_ext"):
            os.chown(path, podstate.UID, podstate.UID)
    # A scanner's copy, which is newer and has none of these files.
    fleet.storage.add_snapshot(tags, VolumeId="vol-ffffffff")
    return fleet.reserve("olga", disk_name="old", jupyter_enabled=True)


def facts(reservation):
    return f"{reservation.id} unset unset /usr/local/cuda kept"


def log_in(reservation):
    """Returns the screen of a login to zsh, which must have the user's prompt, the image's history and no error."""
    screen = reservation.ssh(None, "-tt", stdin=f"{FACTS} $HISTSIZE; exit\n")
    assert all(each in screen for each in (f"{facts(reservation)} 50000", "mine")), screen
    assert not any(each in screen.lower() for each in NOISE), screen
    return screen


def test_zsh_and_bash_describe_this_pod_from_the_first_command(olga):
    first = olga.try_ssh(f"{FACTS}; echo $HF_TOKEN")
    errors = [line for line in first.stderr.splitlines() if not line.endswith("to the list of known hosts.")]
    assert (first.stdout.splitlines(), errors) == ([facts(olga), "the user's own"], [])
    bash = olga.ssh("bash -il", "-tt", stdin=f"{FACTS}; exit\n")
    assert (facts(olga) in bash, [each for each in NOISE if each in bash.lower()]) == (True, []), bash
    assert f".before-{olga.id[:8]}" in log_in(olga)


def test_gpu_devs_backups_work_in_a_scratch_home(fleet, olga):
    backups = f"{podstate.PERSONAL_DIR}/olga/.dotfiles"
    until(lambda: olga.try_ssh(f"mkdir {backups}").returncode == 0, olga.log)
    for name in ("zshrc", "zshenv"):
        olga.ssh(f"cat > {backups}/.{name}", stdin=(OLD / name).read_text())
    scratch = fleet.claim("olga")
    until(lambda: scratch.try_ssh("test -e .zshenv").returncode == 0, scratch.log)
    log_in(scratch)


def test_jupyter_takes_this_pods_token_and_not_the_one_in_the_home(olga):
    until(lambda: olga.row.get("jupyter_url"), olga.log)
    tokens = f"$(cat {podstate.JUPYTER_TOKEN})", "old"
    assert olga.ssh("; ".join(JUPYTER.format(each) for each in tokens)) == "200403"
