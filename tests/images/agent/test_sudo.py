import os
import subprocess

import pytest

from gpufleet.images.agent import sudo


@pytest.fixture
def run(monkeypatch):
    """Returns the options that setpriv would get, and the output of the command that it would run."""
    called = []
    monkeypatch.setattr(sudo.signal, "signal", lambda *_: None)
    monkeypatch.setattr(sudo, "_SHELL", "/bin/sh")
    monkeypatch.setattr(os, "execve", lambda _, words, env: called.append((words, env)))
    monkeypatch.setenv("HOME", "/home/dev")

    def run(*arguments):
        sudo.run(list(arguments))
        words, env = called.pop()
        return words[1:3], subprocess.run(words[4:], env=env, capture_output=True, text=True, check=False).stdout

    return run


def test_a_command_keeps_its_own_options_and_its_words_stay_data(run):
    assert run("-n", "echo", "-n", "$(id)", "a=b") == (["--reuid=0", "--regid=0"], "$(id) a=b")
    assert run("A=$(id) 'b", "printenv", "A", "USER", "HOME")[1] == "$(id) 'b\nroot\n/root\n"
    assert run("-E", "--", "printenv", "HOME")[1] == "/home/dev\n"
    assert run("-u", "nobody", "true")[0][0] == "--reuid=65534"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [(["-Z", "id"], "-Z not recognized"), (["-u", "#x", "id"], "unknown user #x"), ([], "usage"), (["-v"], "^0$")],
)
def test_what_runs_no_command_says_why(run, arguments, error):
    with pytest.raises(SystemExit, match=error):
        run(*arguments)


@pytest.mark.parametrize("own", [False, True])
def test_only_an_image_without_sudo_gets_the_stand_in(shell, monkeypatch, own):
    monkeypatch.setattr(os, "chown", lambda *_: None)
    shell.write("opt/gpufleet/libexec/setpriv")
    shell.write("etc/passwd")
    if own:
        shell.write("usr/bin/sudo", "real")
    sudo.install(shell.root, 1081)

    setuid = [path.stat().st_mode & 0o7777 for path in shell.root.glob("usr/libexec/*")]
    assert ((shell.root / "usr/bin/sudo").read_text() == "real", setuid) == (own, [] if own else [0o4750])
    assert "NOPASSWD: ALL" in (shell.root / "etc/sudoers.d/dev").read_text()


def test_the_stand_in_goes_where_the_image_looks_and_never_onto_a_volume(shell, monkeypatch):
    monkeypatch.setattr(os, "chown", lambda *_: None)
    monkeypatch.setenv("PATH", "/nix/store/python/bin:/bin:/home/dev/bin:/workspace/bin:.")
    shell.write("opt/gpufleet/libexec/setpriv")
    shell.write("etc/passwd")
    sudo.install(shell.root, 1081)

    assert list(shell.root.rglob("sudo")) == [shell.root / "bin/sudo"]
