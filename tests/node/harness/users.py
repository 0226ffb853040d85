"""A user's laptop: a home with an SSH key, and an `ssh` that reads nothing else."""

import os
import subprocess
from pathlib import Path

from gpufleet.sandbox import shell
from gpufleet.sandbox.tools import conda_prefix

from .debian import run


class Laptop:
    def __init__(self, folder, login):
        self.home = folder / login
        programs, ssh, openssh = self.home / "bin", self.home / ".ssh", conda_prefix() / "bin"
        programs.mkdir(parents=True)
        ssh.mkdir()
        sources = Path(shell.__file__).parent
        (ssh / "config").write_text((sources / "ssh_config").read_text())
        for name in ("ssh", "scp", "sftp"):
            (programs / name).write_text((sources / "ssh.sh").read_text())
            (programs / name).chmod(0o755)
        run(openssh / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", ssh / "id_ed25519")
        self.key = (ssh / "id_ed25519.pub").read_text().strip()
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{programs}:{os.defpath}",
            "SHELL": "/bin/sh",
            "TERM": "xterm",
            "GPUFLEET_SANDBOX_LOGIN": login,
            "GPUFLEET_SANDBOX_OPENSSH": str(openssh),
        }

    def start(self, command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=self.env, cwd=self.home, start_new_session=True, **pipes | options)

    def run(self, command, stdin="", timeout=120):
        options = {"env": self.env, "cwd": self.home, "start_new_session": True, "timeout": timeout}
        return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False, **options)
