"""Run with the client's Python. Prints the menu in which `gpu-dev reserve` asks how many GPUs of a type."""

import sys
from unittest import mock

from gpu_dev_cli import interactive
from gpu_dev_cli.config import load_config
from gpu_dev_cli.reservations import ReservationManager

availability = ReservationManager(load_config()).get_gpu_availability_by_type()
with (
    mock.patch.object(interactive, "check_interactive_support"),
    mock.patch.object(interactive.questionary, "select") as select,
):
    interactive.select_gpu_count_interactive(sys.argv[1], int(sys.argv[2]), availability)
print(*(choice.title for choice in select.call_args.kwargs["choices"]), sep="\n")
