"""A training job for tests of endings, run inside a pod: `saving_job.py NAME SECONDS [MODE]`.

It creates NAME.ready in the current folder. After SIGTERM it saves for SECONDS, printing as it goes, and then writes
NAME.saved, with the notice as it stood when the signal came. A lost terminal or pipe kills it, as it would any job.
"""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

NOTICE = Path("/var/lib/gpufleet/ending.json")


def train(name, seconds, helper=None):
    notices = []
    signal.signal(signal.SIGTERM, lambda *_: notices.append(json.loads(NOTICE.read_text())))
    Path(f"{name}.ready").touch()
    while not notices:
        time.sleep(0.1)
    finish = time.monotonic() + seconds
    while time.monotonic() < finish:
        print(name, "is saving", flush=True)
        time.sleep(0.1)
    assert helper is None or helper.is_alive(), "its data loader was killed"
    Path(f"{name}.saved").write_text(json.dumps({**notices[0], "job": name, "signals": len(notices)}))
    print(name, "has saved", flush=True)


def load_data():
    """Like a worker of PyTorch's DataLoader, it handles SIGTERM only to die of it."""
    Path("/proc/self/comm").write_text("pt_data_worker")
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    signal.pause()


def main(name, seconds, mode="alone"):
    workers = [[sys.executable, __file__, f"{name}-{rank}", seconds] for rank in range(2)]
    if mode == "loader":
        loader = multiprocessing.Process(target=load_data, daemon=True)
        loader.start()
        train(name, float(seconds), loader)
    elif mode == "alone":
        train(name, float(seconds))
    else:
        started = list(map(subprocess.Popen, workers))

        def forward(*_):
            for worker in started:
                worker.terminate()
            if mode == "torchrun":  # The real one waits 30 s.
                time.sleep(float(seconds) / 4)
                for worker in started:
                    worker.kill()

        if mode == "torchrun":
            Path("/proc/self/comm").write_text("pt_elastic")
        if mode != "spawn":
            signal.signal(signal.SIGTERM, forward)
        for worker in started:
            worker.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
