"""Tells the control plane, through the log, which desired state the kubelet has delivered."""

import fcntl
import os
from contextlib import suppress

from ...spec import podstate
from . import desired_state, status


class Confirmation:
    def __init__(self) -> None:
        self._checksum: int | None = None
        self._logged_at = 0
        # Asks for SIGIO when the kubelet renames a new state into place. Without it, the next poll finds the change.
        with suppress(OSError):
            fcntl.fcntl(
                os.open(podstate.DESIRED_DIR, os.O_RDONLY), fcntl.F_NOTIFY, fcntl.DN_CREATE | fcntl.DN_MULTISHOT
            )

    def log_if_due(self) -> None:
        """Logs a change, and repeats it before other lines push it out of the log's tail."""
        with suppress(OSError, ValueError):
            text = desired_state.PATH.read_text(encoding="utf-8")
            checksum = podstate.checksum(text)
            buried = status.lines - self._logged_at > podstate.STATUS_WITHIN_LINES // 2
            if text and (checksum != self._checksum or buried):
                status.log(podstate.APPLIED_EVENT, checksum=checksum)
                self._checksum, self._logged_at = checksum, status.lines
