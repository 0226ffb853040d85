"""The `monitoring` settings."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from ..monitoring import MonitoringSettings
from . import values as v
from .model import Model
from .secrets import Secret, secret

MAX_EMAILS = 10
_MAX_PASSWORD_LENGTH = 8192


def _password(text: str) -> str:
    if not 0 < len(text) <= _MAX_PASSWORD_LENGTH or not text.isprintable():
        raise ValueError(f"is not one line of 1 to {_MAX_PASSWORD_LENGTH} characters")
    return text


def _user_name(value: object) -> str:
    """Parses a user name. Numbers are accepted, since Grafana Cloud's user names are numeric."""
    return v.text(str(value) if not isinstance(value, bool | dict | list) and str(value).isdigit() else value)


Email = Annotated[str, v.matching(r"[\w.+'-]{1,64}@[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63}){1,8}", "an email address")]


class RemoteWrite(Model):
    """An external Prometheus that receives the GPU, node, pod and volume metrics of every region."""

    url: v.WebUrl
    """The URL of the Prometheus remote-write endpoint."""
    username: Annotated[str, v.Parsed(_user_name, type=["string", "integer"])] | None = None
    """The user name for basic authentication. Without it, `password` is sent as a bearer token."""
    password: Annotated[Secret, secret(_password)] | None = None
    """The remote-write password or bearer token. Set it with `pulumi config set --secret --path`."""

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if self.username and not self.password:
            raise ValueError("has a username and no password; set one with: pulumi config set --secret --path")
        if self.password and not self.url.startswith("https:"):
            raise ValueError("would send its password in the clear; give an https URL")
        return self


class IdleReclaim(Model):
    """Ends a reservation whose GPUs and SSH sessions are idle, if that lets another user's request start."""

    idle_minutes: Annotated[int, v.integer(15, 1440)] = 120
    """The number of minutes for which a reservation's GPUs and SSH must both be idle before its owner is warned."""
    warning_minutes: Annotated[int, v.integer(5, 1440)] = MonitoringSettings.warning_minutes
    """The number of minutes after the warning at which the reservation ends, if nothing has changed."""


class MonitoringConfig(Model):
    """Each region's dashboards, alarms and automatic remediation. See [monitoring.md](monitoring.md)."""

    prometheus: v.Flag = True
    """Whether to run Prometheus and Grafana. Without them, GPU faults and stale prebuilds are not detected."""
    disk_gib: Annotated[int, v.integer(10, 16_384)] = 50
    """The size of Prometheus's disk in GiB. It can grow later, but not shrink."""
    retention_days: Annotated[int, v.integer(2, 730)] = 15
    """The number of days for which metrics are kept, unless the disk fills first."""
    remote_write: RemoteWrite | None = None
    """An external Prometheus to which metrics are also sent. Default: none."""
    alarms: v.Flag = True
    """Whether to create the CloudWatch alarms and their SNS topic."""
    emails: tuple[Email, ...] = Field((), max_length=MAX_EMAILS)
    """Email addresses to subscribe to the alarms' SNS topic. Each must confirm once per region."""
    capacity_notice_hours: Annotated[int, v.integer(1, 2160)] = MonitoringSettings.capacity_notice_hours
    """How many hours before a Capacity Reservation or Capacity Block ends its alarm fires."""
    long_wait_minutes: Annotated[int, v.integer(10, 2880)] = 240
    """How many minutes a request may wait before the `long-wait` alarm fires."""
    replace_faulty_nodes: v.Flag = True
    """Whether to terminate a node once it is empty, if it is faulty or AWS has announced its end."""
    idle_reclaim: IdleReclaim | None = None
    """Ends idle reservations when other users are waiting. `{}` enables it with the defaults. Default: off."""

    @model_validator(mode="after")
    def _check_dependencies(self) -> Self:
        if not self.prometheus and (self.idle_reclaim or self.remote_write):
            key = "idleReclaim" if self.idle_reclaim else "remoteWrite"
            raise ValueError(f"{key} needs Prometheus; remove it, or remove prometheus: false")
        if self.emails and not self.alarms:
            raise ValueError("emails would get nothing; remove them, or remove alarms: false")
        return self

    @property
    def settings(self) -> MonitoringSettings:
        idle = self.idle_reclaim
        return MonitoringSettings(
            self.prometheus,
            self.replace_faulty_nodes,
            self.capacity_notice_hours,
            idle.idle_minutes if idle else None,
            (idle or IdleReclaim()).warning_minutes,
        )
