"""Finds the price table to use: the project's own, or else the one that gpufleet ships."""

from pathlib import Path

from .. import prices
from .errors import ConfigError, Problem
from .project import find_project

_PACKAGE = Path(__file__).resolve().parents[2]


def project_folder(start: Path) -> Path:
    project = find_project(start)
    return project.folder if project else start.resolve()


def location(start: Path) -> Path:
    """The path of the table for the project that contains `start`. A gpufleet checkout uses the shipped table."""
    project = project_folder(start)
    return prices.SHIPPED if project == _PACKAGE else project / "gpufleet-prices.json"


def load(start: Path) -> prices.Prices:
    path = location(start)
    try:
        return prices.Prices.from_json(path.read_bytes()) if path.exists() else prices.shipped()
    except (OSError, ValueError) as error:
        text = f"{path} is not a price table ({error}); delete it, or run gpufleet prices refresh"
        raise ConfigError([Problem((), text)]) from None
