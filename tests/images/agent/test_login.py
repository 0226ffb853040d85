import json
import os
import subprocess

import pytest

from gpufleet.images.agent import login
from gpufleet.spec import podstate


@pytest.fixture
def owners(monkeypatch, shell):
    """Records each change of owner, which only root could make."""
    changed = {}
    monkeypatch.setattr(os, "chown", lambda path, *ids, **_: changed.update({str(path.relative_to(shell.root)): ids}))
    return changed


@pytest.fixture
def image(shell, owners):
    return shell


def row(image, table, name="dev"):
    lines = (image.root / "etc" / table).read_text(encoding="latin-1").splitlines()
    (line,) = (line for line in lines if line.startswith(f"{name}:"))
    return line


@pytest.mark.parametrize(
    ("shells", "chosen"),
    [
        (["bin/sh", "bin/bash", "usr/bin/zsh"], "/usr/bin/zsh"),
        (["bin/sh", "bin/bash"], "/bin/bash"),
        ([], "/opt/gpufleet/bin/sh"),
    ],
)
def test_an_image_without_accounts_gets_the_login_and_its_best_shell(image, owners, shells, chosen):
    for path in shells:
        image.write(path)
    login.prepare(image.root)
    assert row(image, "passwd") == f"dev:*:1081:1081::/home/dev:{chosen}"
    assert row(image, "group") == "dev:*:1081:"
    assert row(image, "passwd", "sshd").split(":")[2] != "0"
    assert owners == dict.fromkeys(("home/dev", "workspace", "var/lib/gpufleet/user"), (1081, 1081))
    assert not (image.root / "etc/shadow").exists()


def test_other_accounts_are_kept_byte_for_byte_and_a_repeat_changes_nothing(image):
    passwd = image.root / "etc/passwd"
    original = b"root:x:0:0:Ren\xe9 \xc3\x85:/root:/bin/ash\ndeveloper:x:1000:1000::/home/d:/bin/sh"
    image.write("etc/passwd")
    passwd.write_bytes(original)
    login.prepare(image.root)
    once = passwd.read_bytes()
    login.prepare(image.root)
    assert once.startswith(original + b"\n")
    assert passwd.read_bytes() == once


def test_the_images_own_login_keeps_its_ids_and_is_made_usable(image, owners):
    image.write("etc/passwd", "dev:x:1000:100:Dev:/srv:/sbin/nologin\n")
    image.write("etc/shadow", "root:!:1::::::\ndev:!:1:0:99999:7:::\n")
    image.write("sbin/nologin")
    image.write("bin/sh")
    login.prepare(image.root)
    assert row(image, "passwd") == "dev:x:1000:100:Dev:/home/dev:/bin/sh"
    assert (image.root / "etc/shadow").read_text() == "root:!:1::::::\ndev:*:1:0:99999:7:::\n"
    assert owners["home/dev"] == (1000, 100)


def test_an_images_own_login_gives_up_its_ids_to_share_a_disk_with_other_images(image, owners):
    image.write("etc/passwd", "dev:x:54321:54321::/home/dev:/bin/sh\n")
    image.write("etc/group", "dev:x:54321:\n")
    image.write("home/dev/notes")
    state = podstate.DesiredState("r-1", "ada", "gh", (), "2999-01-01T00:00:00Z", disk="default")
    image.write("etc/gpufleet/desired.json", state.to_json())
    login.prepare(image.root)
    assert (row(image, "passwd").split(":")[2:4], owners["home/dev"]) == (["1081", "1081"], (1081, 1081))
    assert (row(image, "group"), row(image, "group", "gpu-dev")) == ("dev:x:54321:dev", "gpu-dev:*:1081:")


def test_the_login_joins_the_groups_of_the_images_user(image):
    image.write("etc/group", "root:x:0:\nusers:x:100:app\n")
    image.write("var/lib/gpufleet/image-user.json", json.dumps({"uid": 54321, "gid": 100, "groups": [100, 700]}))
    for _ in range(2):
        login.prepare(image.root)
    groups = ["root:x:0:", "users:x:100:app,dev", "dev:*:1081:", "image-700:*:700:dev"]
    assert (image.root / "etc/group").read_text().splitlines() == groups


def test_a_login_shell_gets_back_the_images_path(image, monkeypatch):
    path = f"/opt/my $(env)/bin:{os.environ['PATH']}"
    monkeypatch.setenv("PATH", path)
    image.write("etc/profile.d/README")
    login.prepare(image.root)
    script = 'PATH=/bin; for each in etc/profile.d/*.sh; do . "./$each"; done; echo "$PATH"'
    assert subprocess.check_output(["/bin/sh", "-c", script], cwd=image.root, text=True) == f"{path}\n"


def test_sudo_is_granted_where_the_image_has_it(image):
    image.write("etc/sudoers.d/README")
    login.prepare(image.root)
    rule = image.root / "etc/sudoers.d/dev"
    assert "NOPASSWD: ALL" in rule.read_text()
    assert rule.stat().st_mode & 0o777 == 0o440


def test_tmp_is_open_to_all_and_sticky(image):
    image.write("tmp/kept")
    login.prepare(image.root)
    assert (image.root / "tmp").stat().st_mode & 0o7777 == 0o1777
    assert (image.root / "tmp/kept").exists()


def test_only_a_new_home_is_seeded(image, owners):
    image.write("etc/skel/.zshrc", "the image's")
    (image.root / "home/dev/lost+found").mkdir(parents=True)
    login.prepare(image.root)
    assert owners["home/dev/.zshrc"] == (1081, 1081)

    image.write("home/dev/.zshrc", "the user's")
    owners.clear()
    login.prepare(image.root)
    assert (image.root / "home/dev/.zshrc").read_text() == "the user's"
    assert "home/dev/.zshrc" not in owners
