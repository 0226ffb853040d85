"""A team's own layers, from the Python API to the archive that CodeBuild gets."""

import io
import zipfile

from gpufleet.images import contexts
from gpufleet.ops.report import offline
from gpufleet.ops.report.images import rebuilds
from gpufleet.ops.report.text import plain
from gpufleet.spec.config.load import load_stack_file

HEAD = "ARG BASE_IMAGE\nFROM ${BASE_IMAGE}\n"


def test_layers_rebuild_only_the_dev_image_and_the_report_says_why(planned, small, settings, tmp_path):
    (tmp_path / "Dockerfile").write_text(HEAD)
    (tmp_path / "setup.sh").write_text("#!/bin/sh\n# Kept.\n")
    layered = planned(settings | {"dev_image": {"apt": ["tree", "bat"], "dockerfile": tmp_path / "Dockerfile"}})
    assert layered.by_urn.keys() == small.by_urn.keys()
    assert not any("layers" in each.inputs for each in small.all(":ImageBuild"))
    assert str(tmp_path) not in str([each.inputs for each in layered.resources])

    changes = offline.compare("test", "", small.resources, layered.resources).changes
    assert not [each for each in changes if each.destroys and each.is_cloud_resource]
    assert not [each for each in changes if "imagebuilder" in each.resource.type or ":iam/" in each.resource.type]
    assert list(map(plain, rebuilds(changes))) == [
        "Image dev is rebuilt for x86_64: apt gains bat, tree; adds Dockerfile, setup.sh"
    ]

    inputs = layered.one(":ImageBuild", "dev-x86_64").inputs
    context = contexts.context("dev", inputs["baseImage"], inputs["layers"])
    assert context.digest[:20] in inputs["tag"]
    archive = zipfile.ZipFile(io.BytesIO(context.archive))
    assert archive.read("layers/1-start/apt.txt") == b"bat\ntree\n"
    assert archive.read("layers/2-own/setup.sh") == b"#!/bin/sh\n# Kept.\n"
    modes = [archive.getinfo(f"layers/2-own/{name}").external_attr >> 16 & 0o777 for name in ("Dockerfile", "setup.sh")]
    assert modes == [0o644, 0o755]


def test_the_coding_agent_example_is_valid(root):
    config = load_stack_file(root / "examples/coding-agent/Pulumi.agent.yaml")
    assert "CLAUDE_CODE_USE_BEDROCK=1" in config.dev_image.files["Dockerfile"]
