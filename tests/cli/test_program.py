"""The Pulumi program, as the Automation API and the engine run it."""

import json
import signal
import subprocess
import sys

import pulumi
import pytest

from gpufleet.stacks import program

pytestmark = pytest.mark.tools

INTERRUPTED = """
import signal
from gpufleet.stacks import program

program.load_engine_config = lambda *_: signal.raise_signal(signal.SIGINT)
program.main()
"""


def test_config_in_memory_reaches_the_fleet(recorded):
    def inline():
        regions = {"us-east-2": {"pools": {"t4": {"type": "t4", "size": 1}}}}
        pulumi.runtime.set_all_config({"gpufleet:regions": json.dumps(regions), "gpufleet:prefix": "lab"})
        program.main()

    assert recorded(inline).one("aws:eks/cluster:Cluster").inputs["name"] == "lab-cluster"


def test_the_engines_interrupt_ends_it_without_a_traceback():
    """The engine sends one if the program is still running just after a step has failed."""
    done = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")
