"""The buildspec's commands, on a real context, with stand-ins for docker and aws."""

import io
import zipfile

import pytest
import yaml

from gpufleet.images import contexts

REGISTRY = "123456789012.dkr.ecr.us-east-2.amazonaws.com"
IMAGE = f"{REGISTRY}/dev:abc-x86_64"


@pytest.fixture
def build(shell):
    zipfile.ZipFile(io.BytesIO(contexts.context("dev", "base").archive)).extractall(shell.root)
    shell.stand_in("aws", 'echo "password-of-$4"')
    shell.stand_in("sleep")

    def build(base_image="pytorch/pytorch:2", docker="", **variables):
        shell.stand_in("docker", f"[[ $1 != login ]] || cat >>passwords\n{docker}")
        commands = yaml.safe_load(contexts.buildspec())["phases"]["build"]["commands"]
        return shell.run(" && ".join(commands), IMAGE=IMAGE, BASE_IMAGE=base_image, **variables)

    return build


def verbs(shell):
    return [call.split()[1] for call in shell.calls("docker")]


def test_one_manifest_is_built_on_the_base_and_pushed(shell, build):
    result = build(docker="[[ $1 != build || $BUILDX_NO_DEFAULT_ATTESTATIONS == 1 ]]")
    assert result.returncode == 0
    assert verbs(shell) == ["login", "pull", "build", "push"]
    assert shell.calls("docker build")[0].endswith(f"--build-arg BASE_IMAGE=pytorch/pytorch:2 --tag {IMAGE} .")
    assert (shell.root / "passwords").read_text() == "password-of-us-east-2\n"
    assert "password-of" not in "".join([result.stdout, result.stderr, *shell.calls()])


@pytest.mark.parametrize("verb", ["pull", "push"])
def test_a_throttled_registry_is_tried_again(shell, build, verb):
    assert build(docker=f'[[ $1 != {verb} ]] || (($(grep -c "^docker {verb}" "$CALLS") > 2))').returncode == 0
    assert verbs(shell).count(verb) == 3
    assert shell.calls("sleep") == ["sleep 10", "sleep 20"]


def test_an_official_base_comes_from_the_mirror_when_docker_hub_refuses(shell, build):
    assert build("ubuntu:noble", docker='[[ $* != "pull --quiet ubuntu:noble" ]]').returncode == 0
    assert shell.calls("docker tag") == ["docker tag public.ecr.aws/docker/library/ubuntu:noble ubuntu:noble"]
    assert not shell.calls("sleep")


def test_a_base_in_another_registry_of_ecr_gets_a_login_too(shell, build):
    assert build("210987654321.dkr.ecr.eu-west-1.amazonaws.com/base:1").returncode == 0
    assert (shell.root / "passwords").read_text().split() == ["password-of-us-east-2", "password-of-eu-west-1"]


def test_the_docker_hub_login_comes_before_the_pull_and_is_never_shown(shell, build):
    shell.stand_in("aws", "[[ $1 == ssm ]] && echo 'acme:a-token:$(x)' || echo ecr")
    result = build(DOCKER_HUB_PARAMETER="/login")
    assert verbs(shell) == ["login", "login", "pull", "build", "push"]
    assert shell.calls("docker login")[1] == "docker login --username acme --password-stdin"
    assert (shell.root / "passwords").read_text().split() == ["ecr", "a-token:$(x)"]
    assert "a-token" not in "".join([result.stdout, result.stderr, *shell.calls()])


@pytest.mark.parametrize(
    ("docker", "advice"), [("[[ $1 != login || $3 == AWS ]]", "dockerHub.token"), ("[[ $1 != pull ]]", "set dockerHub")]
)
def test_a_refusal_by_docker_hub_names_the_setting(build, docker, advice):
    result = build(docker=docker, DOCKER_HUB_PARAMETER="/login")
    assert result.returncode == 1
    assert advice in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("verb", ["login", "pull", "build", "push"])
def test_a_failed_step_is_the_last_and_fails_the_build(shell, build, verb):
    assert build(docker=f"[[ $1 != {verb} ]]").returncode != 0
    assert verbs(shell)[-1] == verb


def test_a_teams_layers_are_built_in_turn_and_only_the_last_is_pushed(shell, build):
    layers = {"apt": ["jq"], "pip": [], "files": [["Dockerfile", "FROM x"], ["nested/Dockerfile", ""]]}
    zipfile.ZipFile(io.BytesIO(contexts.context("dev", "base", layers).archive)).extractall(shell.root)
    assert build().returncode == 0
    assert verbs(shell) == ["login", "pull", "build", *["tag", "build"] * 3, "push"]
    folders = [call.split()[-1] for call in shell.calls("docker build")]
    assert folders == [".", "layers/1-start", "layers/2-own", "layers/3-finish"]

    failed = build(docker="[[ $* != *2-own ]]")
    assert (failed.returncode, verbs(shell)[-1]) == (1, "build")
    assert "devImage" in failed.stderr
