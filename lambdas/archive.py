"""Builds the control plane's Lambda deployment package."""

from functools import cache
from importlib import resources
from importlib.metadata import distribution
from pathlib import Path, PurePosixPath

from ..spec.archives import stable_zip
from ..spec.settings import SETTINGS_FILE, Settings
from ..spec.spare import DEFAULT_TIME_ZONE

_ROOT = Path(__file__).parent.parent

# The parts of each distribution that the handlers import. The Lambda runtime provides boto3 and its dependencies.
_POWERTOOLS = (
    "__init__.py",
    "exceptions/",
    "logging/",
    "metrics/",
    "middleware_factory/",
    "package_logger.py",
    "shared/",
    "tracing/",
    "utilities/__init__.py",
    "utilities/batch/",
    "utilities/data_classes/",
    "utilities/jmespath_utils/",
    "warnings/",
)
# Adapters for other services within those parts, which nothing imports.
_UNUSED = ("*/datadog/*", "*/data_classes/cognito_*", "*/data_classes/*_authorizer_event.py")
_LIBRARIES = {
    "aws-lambda-powertools": tuple(f"aws_lambda_powertools/{part}" for part in _POWERTOOLS),
    "typing-extensions": ("typing_extensions.py",),
}


def build(settings: Settings) -> bytes:
    """Returns a reproducible zip file, so that an unchanged function has no diff on any machine."""
    return stable_zip(_code() | _time_zones(settings) | {SETTINGS_FILE: settings.to_json().encode()})


def _time_zones(settings: Settings) -> dict[str, bytes]:
    """Returns the part of tzdata that the settings name. Lambda does not promise a time zone database."""
    named = {window.time_zone for pool in settings.pools for window in pool.spare} - {DEFAULT_TIME_ZONE}
    zones = [PurePosixPath("tzdata/zoneinfo", name) for name in named]
    packages = {folder / "__init__.py" for zone in zones for folder in zone.parents[:-1]}
    return {
        str(path): resources.files("tzdata").joinpath(*path.parts[1:]).read_bytes()
        for path in sorted({*zones, *packages})
    }


@cache
def _code() -> dict[str, bytes]:
    sources = [
        _ROOT / "__init__.py",
        *_ROOT.glob("lambdas/**/*.py"),
        *_ROOT.glob("spec/*.py"),
        *_ROOT.glob("spec/data/*.py"),
        _ROOT / "spec/data/instances.csv",
        _ROOT / "spec/data/regions.csv",
    ]
    files = {f"gpufleet/{path.relative_to(_ROOT).as_posix()}": path.read_bytes() for path in sources}
    for name, parts in _LIBRARIES.items():
        for file in distribution(name).files or ():
            path = file.as_posix()
            needed = path.startswith(parts) and file.suffix == ".py" and not any(map(file.match, _UNUSED))
            if needed or file.name == "LICENSE":
                files[path] = file.read_binary()
    return files
