"""A region's `buildCache` settings."""

import re
from typing import Annotated

from pydantic import Field

from . import values as v
from .errors import show
from .instance_types import InstanceTypeName
from .model import Model

_MAX_TEXT_LENGTH = 8000
_RESERVED_VARIABLES = re.compile(r"GPUFLEET_.*|GPU_DEV_.*|CCACHE_REMOTE_STORAGE|HOME|POD_IP")


def _repository(value: object) -> str:
    url = v.text(value)
    if re.match(r"[a-z]+://[^/]*@", url, re.IGNORECASE) and not url.startswith("ssh://"):
        raise ValueError("holds credentials; remove them, and put a token in the secret that tokenSecret names")
    if ssh := re.fullmatch(r"(?:ssh://)?[\w.-]+@([\w.-]+)[:/](\S{1,200})", url):
        raise ValueError(f"{show(url)} needs an SSH key; use https://{ssh[1]}/{ssh[2]}, with tokenSecret if private")
    if not re.fullmatch(
        r"((https?|git)://[\w.-]+(:[0-9]{1,5})?|\w[\w-]{0,99}(?=/[^/]+/?$))/[\w./~%+-]{1,200}", url, re.A
    ):
        raise ValueError(f"{show(value)} is neither an http(s) or git URL nor a GitHub name such as pytorch/pytorch")
    return url.rstrip("/")


def _script(value: object) -> str:
    script = v.text(value).replace("\r\n", "\n")
    if not 0 < len(script) <= _MAX_TEXT_LENGTH or "\0" in script:
        raise ValueError(f"has {len(script)} characters; give 1 to {_MAX_TEXT_LENGTH}, none of them NUL")
    return script


def _name(value: object) -> str:
    name = v.text(value)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", name):
        raise ValueError(f"{show(value)} is not a variable's name")
    if _RESERVED_VARIABLES.fullmatch(name):
        raise ValueError(f"{name} is set by gpufleet; remove it")
    return name


def _value(value: object) -> str:
    """Parses a variable's value. Non-integer numbers must be quoted, or the build would get 9.0 as 9."""
    if value is None:
        raise ValueError('has no value; give it one, or "" if you mean empty')
    text = str(value) if type(value) is int else v.text(value)
    if len(text) > _MAX_TEXT_LENGTH or re.search(r"[\0\r\n]", text):
        raise ValueError(f"is not one line of at most {_MAX_TEXT_LENGTH} characters")
    return text


Repository = Annotated[str, v.Parsed(_repository)]
Branch = Annotated[str, v.matching(r"(?!.*\.\.)\w[\w./-]{0,199}(?<![./])", "the name of a branch or tag", lower=False)]
Directory = Annotated[str, v.matching(r"\w[\w.-]{0,62}", "one folder's name, such as pytorch", lower=False)]
Script = Annotated[str, v.Parsed(_script, minLength=1, maxLength=_MAX_TEXT_LENGTH)]
VariableName = Annotated[str, v.Parsed(_name, pattern="^[A-Za-z_][A-Za-z0-9_]{0,99}$")]
VariableValue = Annotated[str, v.Parsed(_value, type=["string", "integer"])]


class BuildCache(Model):
    """A project that is already checked out and built when a pod starts. See [build-cache.md](build-cache.md)."""

    preset: Annotated[str, v.one_of(("pytorch",), "a preset")] | None = None
    """Defaults for `repository`, `branch`, `directory`, `command`, `check` and `env`. Explicit keys override them."""
    repository: Repository | None = None
    """The repository to build: an http(s) or git URL, or `owner/name` on `githubUrl`. Required without a preset."""
    branch: Branch | None = None
    """The branch that is built every hour. Default: the repository's default branch."""
    directory: Directory | None = None
    """The name of the source directory in the user's home. Default: the repository's name."""
    command: Script | None = None
    """The bash build command, run in the source directory in the dev image. Required without a preset."""
    check: Script | None = None
    """A bash command that must succeed before a build is published, such as `python -c "import mine"`."""
    env: dict[VariableName, VariableValue] = Field({}, max_length=100)
    """Environment variables for the build pods and for every dev pod. They are not secret."""
    token_secret: v.SecretArn | None = None
    """The ARN of a Secrets Manager secret with a token for a private repository. All users can then read the code."""
    from_primary: v.Flag = False
    """Whether to use the primary region's project and archives instead of building in this region."""
    instance_type: InstanceTypeName | None = None
    """The build node's type. Default: m7i.48xlarge or the next largest offered; c7g.8xlarge if all pools are arm64."""
    pinned: v.Flag = False
    """Whether to keep the build node running, so that builds do not wait for it to boot."""
    timeout_minutes: Annotated[int, v.integer(10, 1440)] = 180
    """The time limit of a build in minutes, including the wait for its node."""
    keep_trees: Annotated[int, v.integer(2, 200)] = 12
    """The number of hourly archives to keep. The same number of on-demand archives is kept as well."""
