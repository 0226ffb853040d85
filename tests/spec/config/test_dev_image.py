import json
import re

import pytest

from gpufleet.spec.config.load import load_engine_config
from gpufleet.spec.config.parse import parse, to_json

REGIONS = "{us-east-2: {pools: {t4: {type: t4, size: 1}}}}"
HEAD = "ARG BASE_IMAGE\nFROM ${BASE_IMAGE}\n"
OWN = "{dockerfile: image/Dockerfile}"


def stack(settings):
    return f"config:\n  gpufleet:regions: {REGIONS}\n  gpufleet:devImage: {settings}\n"


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    return write


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("{apt: [vim nano]}", "apt[0]: vim nano is not one package's name"),
        ("{apt: ['--allow-unauthenticated']}", "is not one package's name"),
        ("{apt: [sudo-]}", "is not one package's name"),
        ("{apt: ['a;reboot']}", "is not one package's name"),
        ("{apt: [jq==1.7]}", "such as emacs-nox or git-lfs=3.4.1-1"),
        ("{pip: [numpy>=2,<3]}", 'pip[1]: <3 is not one requirement, such as wandb==0.22.0, "numpy>=2,<3"'),
        ("{pip: ['-r requirements.txt']}", "for pip's options, use dockerfile"),
        ("{pip: requirements.txt}", "is a file"),
        ('{pip: ["a\\n--index-url=x"]}', "is not one requirement"),
        ("{pip: ['a @ file:///etc']}", "is not one requirement"),
        ("{pip: ['a @ git+https://ada:hunter2@example.com/a']}", "pip[0]: holds credentials"),
        ("{files: {setup.sh: x}}", "has no file named Dockerfile"),
        ("{files: {../build.sh: x}}", "is not a relative path"),
        ("{files: {Dockerfile: 'FROM ubuntu'}}", "does not build on the dev image"),
        ("{dockerfile: missing/Dockerfile}", "there is no file"),
        ("{dockerfile: .}", "is a folder"),
    ],
)
def test_a_bad_setting_is_named(faults, settings, words):
    (found,) = faults(stack(settings))
    assert found.startswith("devImage.")
    assert words in found
    assert "hunter2" not in found


def test_packages_take_versions_extras_markers_and_urls(load):
    apt = ["g++-13", "git-lfs=1:3.4.1-1~bpo+1"]
    pip = ["a[b]>=1,<2", 'flash-attn; platform_machine == "x86_64"', "mine @ git+https://example.com/mine@v1"]
    image = load(stack(json.dumps({"apt": apt, "pip": pip}))).dev_image
    assert (len(image.apt), len(image.pip)) == (2, 3)


@pytest.mark.parametrize(
    "text",
    [
        "# syntax=docker/dockerfile:1\narg BASE_IMAGE=ubuntu\nfrom --platform=$TARGETPLATFORM \\\n # c\n $BASE_IMAGE",
        "ARG BASE_IMAGE\nFROM golang:1 AS tool\nFROM ${BASE_IMAGE} as Dev\nFROM dev\nCOPY --from=tool /go/bin /bin",
        f"{HEAD}RUN python3 <<'END'\nfrom os import path\nEND\n",
        f"{HEAD}RUN python3 -c 'import os; \\\nfrom os import path'\n",
        f"ARG BASE_IMAGE\nFROM ubuntu\nRUN echo 'cout <<x' $((1<<n)); cat <<<word\n{HEAD}",
    ],
)
def test_a_dockerfile_may_reach_the_dev_image_in_any_way_that_docker_allows(load, write, text):
    write("image/Dockerfile", text)
    assert list(load(stack(OWN)).dev_image.files) == ["Dockerfile"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("Dockerfile", "RUN true\n", "has no FROM"),
        ("Dockerfile", f"{HEAD}\nFROM ubuntu:24.04\n", "last stage, at line 4, does not build on the dev image"),
        ("Dockerfile", "FROM ${BASE_IMAGE}\nARG BASE_IMAGE\n", "put the line ARG BASE_IMAGE above"),
        ("Dockerfile", HEAD.encode("utf-16"), "Dockerfile is not UTF-8 text"),
        ("bin/tool", b"\x7fELF\0", "bin/tool is not UTF-8 text"),
        ("data.csv", "x" * 300_000, "with data.csv, its folder exceeds"),
        ("Pulumi.yaml", "name: x", "the entire Pulumi project"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_build_context_is_named(faults, write, name, content, words):
    write("image/Dockerfile", HEAD)
    write(f"image/{name}", content)
    (found,) = faults(stack(OWN))
    assert found.startswith("devImage.dockerfile: ")
    assert words in found


def test_the_guides_example_is_valid(load, write, root):
    settings, dockerfile = re.findall(
        r"```(?:yaml|dockerfile)\n(.*?)```", (root / "docs/dev-image.md").read_text(), re.S
    )
    write("image/Dockerfile", dockerfile)
    assert load(f"{settings}  gpufleet:regions: {REGIONS}\n").dev_image.pip == ("wandb==0.22.0", "numpy>=2,<3")


def test_no_link_brings_a_file_from_outside_into_the_image(faults, write, tmp_path):
    write("image/Dockerfile", HEAD)
    write("secret", "key")
    (tmp_path / "image/link").symlink_to("../secret")
    assert "link is not a file, or a link to one in the Dockerfile's folder" in faults(stack(OWN))[0]


def test_every_checkout_gives_the_same_files(load, write):
    write("image/dev.Dockerfile", "\ufeff" + HEAD.replace("\n", "\r\n"))
    write("image/etc/.Set Up.sh", "#!/bin/sh\rtrue\r\n")
    for litter in (".DS_Store", "etc/.setup.sh.swp", "Dockerfile~", "__pycache__/a.pyc", ".git/index"):
        write(f"image/{litter}", b"\0")
    files = load(stack(r"{dockerfile: image\dev.Dockerfile}")).dev_image.files
    assert files == {"Dockerfile": HEAD, "etc/.Set Up.sh": "#!/bin/sh\ntrue\n"}


def test_the_path_starts_at_the_project_and_the_stored_settings_need_no_file(write, tmp_path):
    write("Pulumi.yaml", "name: ours\nstackConfigDir: stacks\n")
    write("stacks/Pulumi.a.yaml", stack(OWN))
    write("image/Dockerfile", HEAD)
    given = {"regions": {"us-east-2": {"pools": {"t4": {"type": "t4", "size": 1}}}}}
    given["devImage"] = {"dockerfile": "image/Dockerfile", "apt": ["jq"]}
    engine = {f"gpufleet:{key}": json.dumps(value) for key, value in given.items()}
    stored = to_json(load_engine_config(engine, tmp_path / "stacks/Pulumi.a.yaml"))
    (tmp_path / "image/Dockerfile").unlink()
    image = parse(json.loads(stored)).dev_image
    assert (image.apt, image.files) == (("jq",), {"Dockerfile": HEAD})
