import ast
import io
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gpufleet.images import contexts
from gpufleet.spec import podstate

PYTHON_IMAGES = {"agent", "buildcache", "gateway"}


def files(image):
    archive = zipfile.ZipFile(io.BytesIO(contexts.context(image, "base").archive))
    return {name: archive.read(name).decode() for name in archive.namelist()}


def digests(base_image="base"):
    return {image: contexts.context(image, base_image).digest for image in contexts.IMAGES}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy of the sources, to edit."""
    for floor in ("images", "spec"):
        shutil.copytree(Path(contexts.__file__).parents[1] / floor, tmp_path / floor)
    monkeypatch.setattr(contexts, "_PACKAGE", tmp_path)
    return tmp_path


def test_every_dockerfile_is_one_that_a_deployment_builds():
    assert {path.parent.name for path in Path(contexts.__file__).parent.glob("*/Dockerfile")} == {*contexts.IMAGES}


@pytest.mark.parametrize("image", contexts.IMAGES)
def test_a_context_holds_what_its_build_names(image):
    content = files(image)
    dockerfile = content["Dockerfile"]
    named = {
        *re.findall(r"^COPY ([a-z]\S*)", dockerfile, re.MULTILINE),
        *re.findall(r"context/([\w-]+\.sh)", "".join(content.values())),
        *re.findall(r"bash (\S+)", contexts.buildspec()),
    }
    assert len(named) > 1
    assert named <= {name.partition("/")[0] for name in content}
    assert set(re.findall(r"^FROM (\S+)", dockerfile, re.MULTILINE)) == {"${BASE_IMAGE}"}


def rebuilt_by(path, edit):
    before = digests()
    old = path.read_text() if path.exists() else ""
    assert edit(old) != old
    path.write_text(edit(old))
    return {image for image, digest in digests().items() if digest != before[image]}


@pytest.mark.parametrize(
    ("path", "rebuilt"),
    [
        ("images/dev/install-efa.sh", {"dev"}),
        ("images/agent/sshd.conf", {"agent"}),
        ("spec/podstate.py", PYTHON_IMAGES),
        ("images/kubernetes.py", PYTHON_IMAGES),
        ("images/buildcache/stager.py", {"agent", "buildcache"}),
        ("images/build.sh", set(contexts.IMAGES)),
        ("images/buildspec.yml", set(contexts.IMAGES)),
        ("spec/pins.py", set()),
        ("images/dev/Dockerfile~", set()),
        ("images/agent/.#main.py", set()),
        ("images/agent/main.cpython-311.pyc", set()),
    ],
)
def test_a_new_statement_rebuilds_only_the_images_that_run_it(checkout, path, rebuilt):
    assert rebuilt_by(checkout / path, lambda text: f"{text}print()\n") == rebuilt


@pytest.mark.parametrize(
    ("path", "name", "rebuilt"),
    [
        ("spec/names.py", "DEV_NAMESPACE", {"gateway"}),
        ("spec/names.py", "GPU_TAINT", set()),
        ("spec/gateway.py", "FOLDER", {"gateway"}),  # Only through PROGRAM.
        ("spec/gateway.py", "ACCOUNT_DIR", PYTHON_IMAGES),
        ("spec/gateway.py", "TLS_PORT", set()),
        ("spec/podstate.py", "HOME", {"agent", "buildcache"}),
        ("spec/podstate.py", "ACTIVITY_EVENT", {"agent"}),
        ("spec/podstate.py", "SSH_PORT", {"agent", "gateway"}),
    ],
)
def test_a_changed_constant_rebuilds_only_the_images_that_use_it(checkout, path, name, rebuilt):
    assert rebuilt_by(checkout / path, lambda text: text.replace(f"\n{name} = ", f"\n{name} = 2 * ")) == rebuilt


def test_no_comment_or_docstring_rebuilds_an_image(checkout):
    before = digests()
    for pattern in ("*.py", "*.sh", "*.conf", "*.txt", "*.yml", "Dockerfile"):
        for path in checkout.rglob(pattern):
            text = re.sub(r'^( *)(# |"""(?=.))', r"\1\2Edited. ", path.read_text(), flags=re.MULTILINE)
            path.write_text(f"{text}\n# A new comment.\n")
    assert digests() == before


@pytest.mark.parametrize("module", ["names", "podstate", "gateway", "buildcache"])
def test_new_definitions_in_spec_rebuild_no_image(checkout, module):
    added = "from enum import Enum\nNEW = 1\nclass Kind(Enum):\n    A = NEW\ndef route():\n    return Kind.A\n"

    def edit(text):
        return text.replace("from dataclasses import ", "from dataclasses import replace, ") + added

    assert rebuilt_by(checkout / f"spec/{module}.py", edit) == set()


def syntax(text):
    """Dumps each top-level statement, without docstrings."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(getattr(node, "body", None), list):
            node.body = [each for each in node.body if not ast.dump(each).startswith(("Expr(value=Constant", "Pass"))]
    return [ast.dump(node) for node in tree.body]


@pytest.mark.parametrize("image", contexts.IMAGES)
def test_programs_and_scripts_parse_exactly_as_their_sources_do(root, image):
    def bash_syntax(script):
        return subprocess.check_output(["bash", "-c", f"script() {{\n{script}\n}}; declare -f script"])

    for name, text in files(image).items():
        if name.startswith("app/gpufleet/images/") and name.endswith(".py"):
            assert syntax(text) == syntax((root / name.removeprefix("app/gpufleet/")).read_text()), name
        elif name.endswith(".sh") and "/" not in name:
            source = (root / "images" / ("" if name == "build.sh" else image) / name).read_text()
            assert bash_syntax(text) == bash_syntax(source), name


@pytest.mark.parametrize("image", sorted(PYTHON_IMAGES))
def test_an_image_has_every_name_of_spec_that_its_code_refers_to(image):
    """A module of spec/ that was passed around, as to `getattr`, would lack its other definitions at run time."""
    trees = {name: ast.parse(text) for name, text in files(image).items() if name.endswith(".py")}
    for name, tree in trees.items():
        nodes = list(ast.walk(tree))
        package = None if "/spec/" in name else "spec"
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module == package]
        for module in (alias.name for node in imports for alias in node.names):
            spec = trees[f"app/gpufleet/spec/{module}.py"].body
            defined = {re.search(r"(?m)^(?:def |class )?(\w+)", ast.unparse(node))[1] for node in spec}
            uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == module]
            attributes = [node.attr for node in nodes if isinstance(node, ast.Attribute) and node.value in uses]
            assert (len(attributes), set(attributes) - defined) == (len(uses), set()), name


def test_another_base_is_another_image():
    assert not set(digests("one").values()) & set(digests("two").values())


def test_line_ends_and_modes_of_a_checkout_change_nothing(checkout):
    before = digests()
    script = checkout / "images/build.sh"
    script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))
    script.chmod(0o700)
    assert digests() == before


def test_an_unknown_image_is_refused():
    with pytest.raises(ValueError, match="use one of dev, agent, buildcache"):
        contexts.context("../spec", "base")


@pytest.mark.parametrize(
    ("image", "modules"),
    [("agent", "main, supervisor, restaging, mounter"), ("buildcache", "main"), ("gateway", "main, supervisor")],
)
def test_a_program_needs_only_its_context_and_the_standard_library(tmp_path, image, modules):
    zipfile.ZipFile(io.BytesIO(contexts.context(image, "base").archive)).extractall(tmp_path)
    program = f"import sys; sys.path.insert(0, 'app'); from gpufleet.images.{image} import {modules}"
    subprocess.run([sys.executable, "-IS", "-c", program], cwd=tmp_path, check=True)


def test_paths_and_ids_in_the_images_are_those_of_the_contract():
    dev, agent = files("dev"), files("agent")
    assert re.search(rf"useradd --uid {podstate.UID} --gid {podstate.UID} .* {podstate.USER}\n", dev["create-login.sh"])
    assert f"USER {podstate.UID}:{podstate.UID}\n" in files("buildcache")["Dockerfile"]
    assert set(re.findall(r"/opt/\w+", "".join(agent.values()))) == {podstate.BUNDLE_DIR}


def test_efs_is_only_ccaches_remote_storage():
    variables = dict(re.findall(r'(CCACHE_\w+)="?([^\s"]+)', files("dev")["Dockerfile"]))
    assert variables.pop("CCACHE_REMOTE_STORAGE") == f"file:{podstate.CCACHE_DIR}|umask=002|update-mtime=true"
    assert variables.keys() >= {"CCACHE_DIR", "CCACHE_TEMPDIR", "CCACHE_BASEDIR"}
    assert not any(podstate.CCACHE_DIR in value for value in variables.values())
