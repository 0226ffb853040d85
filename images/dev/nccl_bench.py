#!/usr/bin/env python3
"""nccl-bench: checks and times a collective over every GPU of a reservation, with the NCCL that PyTorch uses."""

import argparse
import importlib.util
import os
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

_HELP = "Checks and times an NCCL collective on all GPUs. In a multi-node reservation, run it on every node."
_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30}
_WARM_UP_ROUNDS = 5


def _positive(text: str) -> int:
    found = re.fullmatch(r"([1-9][0-9]*)([KMG]?)", text.upper())
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number such as 20, 64K, 128M or 8G")
    return int(found[1]) * _UNITS[found[2]]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="nccl-bench", description=_HELP)
    parser.add_argument("collective", nargs="?", choices=_COLLECTIVES, default="all_reduce")
    parser.add_argument("-b", "--minbytes", type=_positive, default="1M", help="the first size (default: 1M)")
    parser.add_argument("-e", "--maxbytes", type=_positive, default="1G", help="sizes double up to this (default: 1G)")
    parser.add_argument("-n", "--iters", type=_positive, default=20, help="timed rounds of each size (default: 20)")
    parser.add_argument("-g", "--gpus", type=_positive, help="processes on each node (default: one for each GPU)")
    parser.add_argument("--cpu", action="store_true", help="use Gloo on CPUs, to tell the network's faults from NCCL's")
    arguments = parser.parse_args()
    if arguments.minbytes > arguments.maxbytes:
        parser.error("--minbytes is larger than --maxbytes")
    return arguments


def _launch(arguments: argparse.Namespace) -> None:
    """Replaces this process with torchrun, which runs this file once for each GPU."""
    import torch

    gpus = torch.cuda.device_count()
    processes = arguments.gpus or gpus or 1
    if not arguments.cpu and processes > gpus:
        sys.exit(f"nccl-bench: this pod has {gpus} GPUs, and needs {processes}")
    group = ["--standalone"]
    if int(os.environ.get("MULTINODE_SIZE") or 1) > 1:
        options = {"nnodes": "MULTINODE_SIZE", "node-rank": "MULTINODE_RANK"}
        options |= {"master-addr": "MASTER_ADDR", "master-port": "MASTER_PORT"}
        group = [f"--{option}={os.environ[variable]}" for option, variable in options.items()]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}", *group]
    os.execv(sys.executable, [*torchrun, "--", *sys.argv])


def _prepare(collective: str, part: int, device: Any) -> tuple[Callable[[], Any], Any, Any]:
    """Returns a call of the collective, its output, and the value that each rank's part of the output must have."""
    import torch
    import torch.distributed as dist

    ranks, own = dist.get_world_size(), dist.get_rank() + 1
    each = torch.arange(1.0, ranks + 1, device=device)
    # Rank r contributes r + 1 times a different factor to each part, so that a misplaced part is wrong too.
    whole = (each * own).repeat_interleave(part)
    if collective == "all_reduce":
        return partial(dist.all_reduce, whole), whole, each * each.sum()
    if collective == "all_gather":
        return partial(dist.all_gather_into_tensor, whole, whole[:part].clone()), whole, each
    if collective == "reduce_scatter":
        output = whole.new_zeros(part)
        return partial(dist.reduce_scatter_tensor, output, whole), output, own * each.sum()
    output = torch.zeros_like(whole)
    return partial(dist.all_to_all_single, output, whole), output, each * own


def _measure(arguments: argparse.Namespace, part: int, device: Any) -> tuple[float, int]:
    """Returns the slowest rank's seconds a round, and the most wrong values that a rank got."""
    import torch
    import torch.distributed as dist

    def seconds(rounds: int) -> float:
        started = time.perf_counter()
        for _ in range(rounds):
            run()
        if not arguments.cpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - started) / rounds

    run, output, expected = _prepare(arguments.collective, part, device)
    run()
    wrong = int((output.view(-1, part) != expected.view(-1, 1)).count_nonzero())
    seconds(_WARM_UP_ROUNDS)
    worst = torch.tensor([seconds(arguments.iters), wrong], dtype=torch.float64, device=device)
    dist.all_reduce(worst, dist.ReduceOp.MAX)
    return float(worst[0]), int(worst[1])


def _work(arguments: argparse.Namespace) -> int:
    import torch
    import torch.distributed as dist

    local_rank = int(os.environ["LOCAL_RANK"])
    device = torch.device("cpu") if arguments.cpu else torch.device("cuda", local_rank)
    if not arguments.cpu:
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if arguments.cpu else "nccl")
    ranks = dist.get_world_size()
    # As nccl-tests defines bus bandwidth, so that figures can be compared with published ones.
    bus_factor = (2 if arguments.collective == "all_reduce" else 1) * (ranks - 1) / ranks
    lines = [f"# {arguments.collective} of float32 over {ranks} ranks"]
    lines.append(f"# {'bytes':>12} {'time (us)':>12} {'algbw (GB/s)':>13} {'busbw (GB/s)':>13} {'wrong':>8}")
    size, failed = arguments.minbytes, False
    while size <= arguments.maxbytes:
        part = max(size // 4 // ranks, 1)
        seconds, wrong = _measure(arguments, part, device)
        sent = 4 * part * ranks
        speed = sent / seconds / 1e9
        lines.append(f"{sent:14} {seconds * 1e6:12.1f} {speed:13.2f} {speed * bus_factor:13.2f} {wrong:8}")
        if local_rank == 0:
            print(*lines, sep="\n", flush=True)
        size, failed, lines = size * 2, failed or wrong > 0, []
    dist.destroy_process_group()
    return int(failed)


def main() -> None:
    arguments = _arguments()
    if not importlib.util.find_spec("torch"):
        sys.exit(f"nccl-bench: {sys.executable} has no PyTorch")
    if "LOCAL_RANK" not in os.environ:
        _launch(arguments)
    sys.exit(_work(arguments))


if __name__ == "__main__":
    main()
