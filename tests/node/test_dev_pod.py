"""A reservation from start to end."""

from .harness.waiting import until


def test_a_claim_gives_a_shell_until_it_is_cancelled(fleet):
    ann = fleet.claim()
    assert ann.ssh("echo $0 $(id -u) $(sudo id -u) $GPU_DEV_USER_ID") == "zsh 1081 0 ann"
    before = ann.row["expires_at"]
    ann.extend(1)
    until(lambda: ann.row["expires_at"] > before)
    ann.cancel()
    ann.wait_until_gone()
    assert ann.status == "cancelled"


def test_a_disk_keeps_its_files_for_the_next_reservation(fleet):
    first = fleet.reserve(disk_name="kept")
    first.ssh("echo one > notes; echo two > /shared-personal/notes")
    first.cancel()
    first.wait_until_gone()
    assert fleet.reserve(disk_name="kept").ssh("cat notes /shared-personal/notes") == "one\ntwo"
