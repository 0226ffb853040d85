import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from gpufleet.images.agent import dotfiles, image_user, login, reports, seed
from gpufleet.spec import podstate

VOLUMES = podstate.SEED_DIR.lstrip("/")
STATE = podstate.STATE_DIR.lstrip("/")


@pytest.fixture
def image(shell, monkeypatch):
    """An image with the pod's empty volumes. Changes of owner, which only root could make, are recorded."""
    for folder in podstate.SEEDED_DIRS:
        (shell.root / f"{VOLUMES}{folder}").mkdir(parents=True)
    shell.write(f"{STATE}/image-user.json", json.dumps({"uid": 1000, "gid": 100, "groups": [100], "workdir": "/app"}))
    shell.home, owners = shell.root / f"{VOLUMES}/home/dev", {}
    monkeypatch.setattr(os, "chown", lambda path, *ids, **_: owners.update({os.lstat(path).st_ino: ids}))
    shell.owner = lambda path: owners.get(path.lstat().st_ino)
    return shell


def files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def notices(image):
    return reports.problems(json.loads((image.root / STATE / "reports.json").read_text()))


def test_the_volumes_get_the_images_files_as_they_are_but_for_the_login(image):
    for path in ("workspace/app/run.sh", "tmp/wheel", "home/dev/.bashrc", "etc/skel/.bashrc", "etc/skel/.profile"):
        image.write(path, path)
    app = image.root / "workspace/app"
    (app / "run.sh").chmod(0o750)
    os.utime(app / "run.sh", (1, 1))
    (app / "again.sh").hardlink_to(app / "run.sh")
    (app / "data").symlink_to("/nowhere")
    os.mkfifo(app / "pipe")
    (image.home / "lost+found").mkdir()

    assert seed.run(False, image.root) == 0
    copy = image.root / VOLUMES / "workspace/app"
    assert sorted(path.name for path in copy.iterdir()) == ["again.sh", "data", "run.sh"]
    found = (copy / "run.sh").stat()
    assert (found.st_mode & 0o777, found.st_mtime, found.st_nlink) == (0o750, 1, 2)
    assert (copy / "data").readlink() == Path("/nowhere")
    assert files(image.root / VOLUMES / "tmp") == {"wheel": "tmp/wheel"}
    assert files(image.home) == {".bashrc": "home/dev/.bashrc", ".profile": "etc/skel/.profile"}
    assert {image.owner(path) for path in (copy, copy / "run.sh", image.home, image.home / ".profile")} == {
        (1081, 1081)
    }

    shutil.rmtree(copy)
    seed.run(False, image.root)
    assert not copy.exists(), "a reboot brought back what the user had deleted"


def test_an_images_own_command_finds_its_files_with_their_owners_and_can_write_to_a_new_disk(image):
    image.write("home/dev/train.py")
    assert seed.run(True, image.root) == 0
    assert (image.owner(image.home), image.owner(image.home / "train.py")) == ((1000, 100), (os.getuid(), os.getgid()))


def test_a_disk_keeps_every_file_and_its_user_is_told_what_that_hides(image):
    disk = {"app/main.py": "edited", "same/a": "new", ".gitconfig": "own", ".local/bin/own": "own"}
    for name, text in disk.items():
        image.write(f"{VOLUMES}/home/dev/{name}", text)
    added = {"tools/b": "new", ".local/bin/tool": "new", ".condarc": "new"}
    for name in (*added, "app/main.py", "app/deleted.py", "same/a", ".gitconfig", ".bash_profile"):
        image.write(f"home/dev/{name}", "new")

    assert seed.run(False, image.root) == 0
    assert files(image.home) == disk | added
    assert image.owner(image.home) is None
    (notice,) = notices(image)
    assert notice.endswith("rename: ~/app")


def test_nothing_is_written_through_a_link_on_the_disk(image):
    image.write("home/dev/.cache/model", "new")
    image.write("home/dev/notes", "new")
    (image.home / ".cache").symlink_to(image.root / VOLUMES / "tmp")
    (image.home / "notes").symlink_to(image.root / "missing")
    seed.run(False, image.root)
    assert (files(image.root / VOLUMES), (image.root / "missing").exists()) == ({}, False)


@pytest.mark.parametrize("own_command", [False, True])
def test_a_full_disk_gets_no_half_of_a_folder_and_stops_only_an_images_own_command(image, monkeypatch, own_command):
    def copy_one(source, target, **options):
        if files(image.home):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        copyfile(source, target, **options)

    copyfile = shutil.copyfile
    monkeypatch.setattr(shutil, "copyfile", copy_one)
    image.write("home/dev/app/a")
    image.write("home/dev/app/b")

    assert seed.run(own_command, image.root) == own_command
    assert list(image.home.iterdir()) == []
    assert own_command or "No space left" in notices(image)[0]


def test_the_images_dotfiles_are_not_backed_up_as_the_users_own(image, tmp_path):
    image.write("home/dev/.bashrc", "source /opt/conda/bin/activate")
    seed.run(False, image.root)
    login.prepare(image.root)
    dotfiles.back_up(image.home, tmp_path / "backups", image.root / "etc/skel")
    assert (".bashrc" in files(image.home), files(tmp_path / "backups")) == (True, {})


def test_the_login_takes_over_folders_and_private_files_but_copies_few_others(image, monkeypatch):
    monkeypatch.setattr(image_user, "_MAX_FILES", 1)
    for name in ("a-first", "app/weights", "app/src/main.py", "opt/env/lib.py", "opt/env/secret"):
        image.write(name, "x" * (2**21 if name == "app/weights" else 1))
        (image.root / name).chmod(0o600 if "secret" in name else 0o644)

    image_user.take_over(image.root / "app", "/", {os.getuid() + 1}, 1081)
    assert image.owner(image.root / "app") is None
    image_user.take_over(image.root, "/app", {os.getuid()}, 1081)
    taken = {name for name in (*files(image.root), "opt/env") if image.owner(image.root / name) == (1081, -1)}
    assert taken - {f"{STATE}/image-user.json"} == {"app/src/main.py", "opt/env", "opt/env/secret"}
