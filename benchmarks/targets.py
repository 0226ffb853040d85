"""Runs benchmarks on the tests' Lambda harness, which importing this module puts on the path."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "lambdas"))
from harness.world import mocked_aws

Figure = tuple[str, float, float]
"""A label, the measurement and its upper limit."""


def report(*benchmarks: Callable[[], Iterator[Figure]], mocked: bool = True) -> int:
    """Prints the figures of the benchmarks that the command names, or of all. Returns 1 if any misses its target."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    logging.disable(logging.ERROR)
    missed = False
    with mocked_aws() if mocked else nullcontext():
        for benchmark in benchmarks:
            for label, value, limit in benchmark() if benchmark.__name__ in sys.argv or not sys.argv[1:] else ():
                missed |= value > limit
                print(f"{value:6.3g}  {'MISSES' if value > limit else 'within'} {limit:<4g} {label}", flush=True)
    return int(missed)
