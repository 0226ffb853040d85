"""Runs in a process of its own, since the task forks and takes over signals."""

import json
import signal
import subprocess
import sys

WATCH = """
import os, sys, time
from pathlib import Path
from gpufleet.images.agent import personal

root = personal._ROOT = Path(sys.argv[1])
personal._CHECK_SECONDS, personal._ANSWER_SECONDS = 0.01, 1
statvfs = os.statvfs
os.statvfs = lambda path: time.sleep(600) if (root / "hangs").exists() else statvfs(path)
personal._watch((root / "backed-up").touch)
"""


def test_storage_that_hangs_is_reported_until_it_answers_and_is_backed_up_to_at_the_end(tmp_path):
    (tmp_path / "hangs").touch()
    with subprocess.Popen([sys.executable, "-c", WATCH, tmp_path], stdout=subprocess.PIPE) as task:
        try:
            assert "is not answering" in json.loads(task.stdout.readline())["message"]
            (tmp_path / "hangs").unlink()
            assert json.loads(task.stdout.readline())["ok"]
            assert not (tmp_path / "backed-up").exists()
        finally:
            task.send_signal(signal.SIGTERM)
    assert (task.returncode, (tmp_path / "backed-up").exists()) == (0, True)
