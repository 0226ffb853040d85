import os
import time
from collections import namedtuple

import pytest

from gpufleet.images.agent import disk_space

GIB = 2**30
Usage = namedtuple("Usage", "total used free")


@pytest.fixture
def disks(monkeypatch):
    """The GiB used on the system disk, of 200, and on the scratch disk, of 1000."""
    used = {"/": 60, "/workspace": 0}
    sizes = {"/": 200, "/workspace": 1000}
    monkeypatch.setattr(
        disk_space.shutil,
        "disk_usage",
        lambda at: Usage(*(n * GIB for n in (sizes[at], used[at], sizes[at] - used[at]))),
    )
    return used


def test_a_pod_near_its_limit_is_warned_until_it_frees_space(disks, tmp_path):
    monitor = disk_space.Monitor(2**20, [tmp_path], tmp_path / "root")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/shard").write_bytes(os.urandom(900 * 1024))
    disks["/workspace"] = 1
    assert "near its limit" in monitor.warning()

    (tmp_path / "data/shard").unlink()
    assert monitor.warning() == ""


def test_what_a_pod_writes_outside_its_volumes_counts_but_its_image_does_not(disks, tmp_path, monkeypatch):
    (tmp_path / "of-the-image").write_bytes(os.urandom(900 * 1024))
    time.sleep(0.02)
    started = time.time() - 0.01
    monkeypatch.setattr(disk_space, "container_started_at", lambda: started)
    monitor = disk_space.Monitor(2**20, [], tmp_path)
    assert monitor.warning() == ""

    (tmp_path / "installed").write_bytes(os.urandom(900 * 1024))
    assert "near its limit" in monitor.warning()


def test_links_count_once_and_lead_nowhere(tmp_path):
    (tmp_path / "file").write_bytes(os.urandom(2**20))
    (tmp_path / "again").hardlink_to(tmp_path / "file")
    (tmp_path / "root").symlink_to("/")

    assert 2**20 <= disk_space.used_bytes([tmp_path, tmp_path / "missing"]) < 1.5 * 2**20


def test_no_file_is_counted_while_the_whole_disk_holds_less_than_the_limit(disks, monkeypatch):
    monkeypatch.setattr(disk_space, "used_bytes", pytest.fail)
    disks["/workspace"] = 100
    assert disk_space.Monitor(250 * GIB, [], None).warning() == ""


@pytest.mark.parametrize(("path", "used", "named"), [("/", 172, "system disk"), ("/workspace", 860, "scratch disk")])
def test_a_disk_that_fills_up_is_named_before_the_kubelet_evicts(disks, tmp_path, path, used, named):
    monitor = disk_space.Monitor(250 * GIB, [], tmp_path)
    assert monitor.warning() == ""

    disks[path] = used
    assert named in monitor.warning()
    assert len(monitor.warning()) <= 300, "a longer report is cut short"


def test_a_disk_that_was_already_that_full_and_stays_so_is_no_news(disks):
    disks["/"] = 172
    assert disk_space.Monitor(250 * GIB, [], None).warning() == ""
