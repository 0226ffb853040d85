import json

import pytest
import yaml

from gpufleet.sandbox.sandbox import Sandbox
from gpufleet.sandbox.stack_copy import rewritten
from gpufleet.spec.config import document
from gpufleet.spec.config.errors import ConfigError
from gpufleet.spec.config.load import load_engine_config, load_stack_file

SETTINGS = {"githubUrl": "http://127.0.0.1:1/github"}
STACK = """\
secretsprovider: awskms://alias/real
encryptedkey: AAAA
environment: [company/prod]
config:
  githubUrl: https://github.example.com
  gpufleet:tags: {on: no, "ver": "1.30", équipe: "010"}
  gpufleet:regions:
    us-east-2:
      pools:
        a: &small {type: t4, size: 1}
        b: {<<: *small, size: 2}
        c: {type: h100, size: 1, zone: use2-az1, capacityBlock: {id: cr-0aaaaaaaaaaaaaaa1, ends: 2030-06-30T11:30:00Z}}
"""


@pytest.fixture
def files(tmp_path):
    def write(source):
        original, copy = tmp_path / "original.yaml", tmp_path / "copy.yaml"
        original.write_bytes(source)
        copy.write_bytes(rewritten(source, "v1:salt", SETTINGS))
        return original, copy

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_copy_has_the_same_config_without_real_services(files, encoding):
    original, copy = files(STACK.replace("\n", "\r\n").encode(encoding))
    assert load_stack_file(copy) == load_stack_file(original).model_copy(update={"github_url": SETTINGS["githubUrl"]})
    assert document.read(copy)[0].keys() == {"encryptionsalt", "config"}
    assert "ends: 2030-06-30T11:30:00Z\n" in copy.read_text()


@pytest.mark.parametrize(
    "mistake", ["  gpufleet:kubernetesVersion: 1.30\n", "  gpufleet:tags: {}\n", "  gpufleet:x: 1\n"]
)
def test_the_copy_has_the_same_config_errors(files, mistake):
    def invalid_keys(path):
        with pytest.raises(ConfigError) as error:
            load_stack_file(path)
        return [problem.path for problem in error.value.problems]

    # With an ESC environment, the original's errors end in a note that it was left out.
    original, copy = files((STACK.replace("environment: [company/prod]\n", "") + mistake).encode())
    assert invalid_keys(copy) == invalid_keys(original)


@pytest.mark.parametrize("source", [b"config: [", b"- a list", b"\xff\x00"])
def test_a_file_that_is_not_a_stack_file_is_copied_unchanged(source):
    assert rewritten(source, "v1:salt", SETTINGS) == source


def test_each_secret_is_encrypted_for_its_key_even_in_a_list():
    source = b"config: {a: {privateKey: {secure: x}}, b: [{secure: y}]}"
    copy = yaml.safe_load(rewritten(source, "v1:salt", {}, lambda key: "key" if key == "privateKey" else "text"))
    assert copy["config"] == {"a": {"privateKey": {"secure": "key"}}, "b": [{"secure": "text"}]}


@pytest.mark.parametrize("source", [b"", b"{}", b"config:", b"config: null", b"config: {a: old}"])
def test_settings_keep_their_spelling_even_if_the_file_has_no_config(files, source):
    settings = {"a": [document.Number("1.30"), "1.30", "1e3", "no", False, None, 7], "b": {"c": {"secure": "real"}}}
    _, copy = files(b"")
    copy.write_bytes(rewritten(source, "v1:salt", settings, lambda key: f"for {key}"))
    assert document.read(copy)[0]["config"] == {"gpufleet:a": settings["a"], "gpufleet:b": {"c": {"secure": "for c"}}}


PROJECT = """\
name: team
runtime: python
config:
  gpufleet:prefix: lab
  gpufleet:protect: {value: false}
  gpufleet:sshPort: 2200
  gpufleet:tags.team: "010"
  gpufleet:regions.us-east-2.pools.t4.size: 3
"""


@pytest.mark.tools
def test_the_engine_gets_the_settings_of_the_users_project(tmp_path):
    (tmp_path / "Pulumi.yaml").write_text(PROJECT)
    path = tmp_path / "Pulumi.lab.yaml"
    regions = "gpufleet:regions: {us-east-2: {pools: {t4: {type: t4}}}}"
    path.write_text(f"config: {{{regions}, gpufleet:dev_image: {{dockerfile: image/Dockerfile}}}}")
    files = {"Dockerfile": "ARG BASE_IMAGE\nFROM ${BASE_IMAGE}\n", "__init__.py": "", ".nvmrc": "020"}
    (tmp_path / "image").mkdir()
    for name, text in files.items():
        (tmp_path / "image" / name).write_text(text)
    with Sandbox(tmp_path / "box") as sandbox:
        sandbox.prepare(path)
        given = json.loads(sandbox.run(["pulumi", "config", "--json"], check=True).stdout)
    config = load_engine_config({key: each["value"] for key, each in given.items()}, None)
    assert (config.prefix, config.protect, config.tags, config.ssh_port) == ("lab", False, {"team": "010"}, 2022)
    assert config.regions["us-east-2"].pools["t4"].size.max == 3
    assert config.dev_image.files == files
