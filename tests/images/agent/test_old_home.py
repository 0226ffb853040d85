"""Homes and backups from gpu-dev's backend, as real bash and zsh read them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from gpufleet.images.agent import dotfiles
from gpufleet.sandbox.tools import conda_create, install_once

OLD = Path(__file__).with_name("old_home")
FILES = {f".{name}": name for name in ("shell_env", "bashrc", "zshenv", "zshrc")}
FILES |= {".bashrc_ext": "rc_ext", ".zshrc_ext": "rc_ext"}
POD = {
    "PATH": "/usr/local/cuda/bin:/usr/bin:/bin",
    "GPU_DEV_RESERVATION_ID": "r-1",
    "GPUFLEET_RESERVATION_ID": "r-1",
    "GPU_DEV_USER_ID": "ada",
    "MASTER_ADDR": "rank-0",
    "MULTINODE_RANK": "0",
    "OMP_NUM_THREADS": "36",
}
# With SSH_CLIENT set, `bash -c` reads .bashrc, as it does for `ssh pod COMMAND`.
SESSIONS = ("bash -c", "bash -i", "zsh -c", "zsh -il")


@pytest.fixture(scope="module")
def shells():
    packages = ["zsh=5.9"]
    zsh = install_once("zsh", packages, lambda folder: conda_create(folder, packages)) / "bin/zsh"
    return {"zsh": [zsh, "--no-globalrcs"], "bash": [shutil.which("bash")]}


@pytest.fixture
def skeleton(tmp_path):
    (folder := tmp_path / "skel").mkdir()
    for name in (".bashrc", ".zshrc", ".profile"):
        (folder / name).write_text("# stock\n")
    return folder


@pytest.fixture
def new_home(tmp_path, skeleton):
    return lambda name: shutil.copytree(skeleton, tmp_path / name)


def install(folder, names=FILES):
    folder.mkdir(parents=True)
    for name in names:
        shutil.copy(OLD / FILES[name], folder / name)
        os.utime(folder / name, (1000, 1000))
    return folder


@pytest.fixture
def old_disk(tmp_path):
    home = install(tmp_path / "old")
    oh_my_zsh = "autoload -U colors; colors; setopt prompt_subst; git_prompt_info() { :; }\n"
    for name, text in ((".oh-my-zsh/oh-my-zsh.sh", oh_my_zsh), (".cargo/env", "")):
        (home / name).parent.mkdir()
        (home / name).write_text(text)
    return home


def session(shells, home, kind, **more):
    """Returns the environment that a command sees, and everything else that the shell printed."""
    shell, flags = kind.split()
    command = "env -0 >~/seen"
    variables = {**POD, "HOME": str(home), "SSH_CLIENT": "x", "TERM": "dumb", **more}
    words = [*shells[shell], flags, *([command] if flags == "-c" else [])]
    options = {"cwd": home, "capture_output": True, "text": True, "start_new_session": True}
    done = subprocess.run(words, input=f"{command}\n", env=variables, check=True, **options)
    seen = dict(each.split("=", 1) for each in (home / "seen").read_text().split("\0") if each)
    own = ("HOME", "PWD", "OLDPWD")
    return {name: seen[name] for name in seen if name not in own}, done.stdout + done.stderr


def assert_as_new(shells, home, fresh, kind, own):
    (seen, said), (expected, _) = session(shells, home, kind), session(shells, fresh, kind)
    seen.pop("ZSH", None)
    assert seen == expected | own
    assert not any(each in said.lower() for each in ("no such file", "not found", "error", "old pod", "$fg", "$(")), (
        said
    )
    return said


@pytest.mark.tools
@pytest.mark.parametrize("kind", SESSIONS)
def test_an_inherited_disk_gives_what_a_new_home_does_and_its_owners_settings(
    shells, old_disk, new_home, skeleton, kind
):
    assert session(shells, old_disk, kind)[0]["GPU_DEV_RESERVATION_ID"] == "0ddba11a"
    assert dotfiles.repair(old_disk, "r-1", POD, skeleton)

    assert_as_new(shells, old_disk, new_home("new"), kind, {"HF_TOKEN": "the user's own", "MINE": "kept"})
    # After a rollback, the user's own files work as they did.
    assert session(shells, old_disk, kind, GPUFLEET_RESERVATION_ID="")[0]["GPU_DEV_RESERVATION_ID"] == "0ddba11a"


@pytest.mark.tools
@pytest.mark.parametrize("kind", SESSIONS)
@pytest.mark.parametrize("folder", [".dotfiles", "dotfile-backups"])
def test_old_backups_work_in_a_scratch_home_that_has_nothing_they_source(
    shells, tmp_path, new_home, skeleton, folder, kind
):
    install(tmp_path / "ada" / folder)
    home = new_home("scratch")
    dotfiles.restore(tmp_path / "ada/dotfile-backups", home, "r-1", skeleton)

    said = assert_as_new(shells, home, new_home("new"), kind, {"MINE": "kept"})
    assert ("mine" in said) == (kind == "zsh -il")
    (home / ".cargo").mkdir()
    (home / ".cargo/env").write_text("export INSTALLED=later\n")
    assert session(shells, home, kind)[0]["INSTALLED"] == "later"


def files(folder):
    return {each.name: (each.read_bytes(), each.stat().st_mtime) for each in folder.iterdir() if each.is_file()}


def test_a_repair_loses_nothing_happens_once_and_is_not_taken_for_an_edit(old_disk, skeleton, tmp_path):
    before = files(old_disk)
    dotfiles.repair(old_disk, "r-1", POD, skeleton)
    after = files(old_disk)
    for name, (text, modified) in before.items():
        kept, time = after.get(f"{name}.before-r-1", after[name])
        assert (time, [line for line in text.splitlines() if line.strip() not in kept]) == (modified, [])
    assert (b"alias gs='git status'" in after[".shell_env"][0], after[".profile"][0]) == (True, b"# stock\n")

    with (old_disk / ".shell_env").open("a") as file:
        file.write("export PATH=~/bin:$PATH\n")
    edited = files(old_disk)
    assert (dotfiles.repair(old_disk, "r-2", POD, skeleton), files(old_disk)) == (False, edited)


def test_a_repair_keeps_every_byte_of_the_other_lines(new_home, skeleton):
    own = b"bindkey '\r' accept-line # caf\xe9\n# pasted\r\n"
    (zshrc := new_home("own") / ".zshrc").write_bytes(own + b"export GPU_DEV_RESERVATION_ID=0ddba11a\n")
    dotfiles.repair(zshrc.parent, "r-1", POD, skeleton)

    assert zshrc.read_bytes().startswith(own + b"[ -n ")


def test_a_home_that_gpu_dev_never_used_is_left_alone(new_home, skeleton):
    home = new_home("own")
    (home / ".profile").unlink()
    (home / ".shell_env").write_text("export CUDA_HOME=/opt/mine\nexport MASTER_ADDR=localhost\n")
    (home / ".bashrc_ext").write_text("export MULTINODE_DEBUG=1\n")
    (home / ".bashrc").write_text('export MULTINODE_NNODES=4\nexport MASTER_KEY=""\n')
    (home / ".zshrc").write_text('source /shared-personal/rc\nexport MULTINODE_RANK="$RANK"\nexport MASTER_PORT=1\n')
    before = files(home)

    assert (dotfiles.repair(home, "r-1", POD, skeleton), files(home)) == (False, before)


def test_a_linked_dotfile_stays_a_link_and_is_repaired_only_inside_the_home(tmp_path, skeleton):
    home, outside = tmp_path / "home", install(tmp_path / "outside", [".bashrc"])
    inside, before = install(home / "repository", [".zshenv"]), files(outside)
    for target in (inside / ".zshenv", outside / ".bashrc", tmp_path / "gone/.zshrc"):
        (home / target.name).symlink_to(target)
    dotfiles.repair(home, "r-1", POD, skeleton)

    assert "GPUFLEET_RESERVATION_ID" in (inside / ".zshenv").read_text()
    assert (files(outside), all(each.is_symlink() for each in home.glob(".*"))) == (before, True)


def test_a_disk_from_an_image_without_zsh_gets_a_zshrc(tmp_path, skeleton):
    home = install(tmp_path / "home", [".bashrc"])
    dotfiles.repair(home, "r-1", POD, skeleton)

    assert sorted(files(home)) == [".bashrc", ".zshrc"]


def test_what_was_reset_reaches_no_new_home_until_it_is_edited(old_disk, new_home, skeleton, tmp_path):
    backups = tmp_path / "ada/dotfile-backups"
    theirs = files(install(tmp_path / "ada/.dotfiles"))
    (old_disk / ".gitconfig").write_text("git")
    dotfiles.back_up(old_disk, backups, skeleton)
    dotfiles.reset_backups(backups, "r-1")

    def next_home(name):
        dotfiles.back_up(old_disk, backups, skeleton)
        dotfiles.restore(backups, home := new_home(name), name, skeleton)
        return {name for name, (text, _) in files(home).items() if text != b"# stock\n"}

    assert next_home("r-2") == {".gitconfig"}
    assert (files(backups)[".zshrc.before-r-1"], files(tmp_path / "ada/.dotfiles")) == (theirs[".zshrc"], theirs)
    os.utime(old_disk / ".zshrc", (2**32, 2**32))
    assert next_home("r-3") == {".gitconfig", ".zshrc"}
