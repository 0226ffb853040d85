"""The archive that a region's functions run, with that region's settings in it."""

import hashlib
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import pulumi

from ...lambdas import archive
from ...spec.config import price_table
from ...spec.config.models import FleetConfig
from ...spec.config.region_settings import region_settings


def lambda_code(config: pulumi.Output[FleetConfig], region: str, **outputs: Any) -> pulumi.Output[pulumi.Archive]:
    """Builds the archive. `outputs` are the fields of `Settings` that come from other resources."""

    def build(known: dict[str, Any]) -> pulumi.Archive:
        fleet: FleetConfig = known.pop("config")
        return _file_archive(archive.build(region_settings(fleet, region, price_table.load(Path.cwd()), **known)))

    return pulumi.Output.all(config=config, **outputs).apply(build)


@cache
def _temp_dir() -> tempfile.TemporaryDirectory[str]:
    """Exists until the program exits. Pulumi compares archives by hash, so a new path causes no diff."""
    return tempfile.TemporaryDirectory(prefix="gpufleet-")


def _file_archive(content: bytes) -> pulumi.Archive:
    path = Path(_temp_dir().name) / f"{hashlib.sha256(content).hexdigest()}.zip"
    path.write_bytes(content)
    return pulumi.FileArchive(str(path))
