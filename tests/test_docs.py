"""The manual's examples run, and its links, file names and commands exist."""

import re
import textwrap

import pytest
import typer
import yaml

from gpufleet.cli.main import app
from gpufleet.spec.config.parse import parse


@pytest.fixture
def pages(root):
    return [root / "README.md", *root.glob("docs/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def code(page):
    """Returns a page's shell blocks and inline code, one command per line."""
    spans = re.findall(r"`([^`\n]+)`", page.read_text())
    return "\n".join([*blocks(page, "sh"), *spans]).replace("\\\n", "")


def blocks(path, language):
    return [textwrap.dedent(block) for block in re.findall(rf"```{language}\n(.*?)```", path.read_text(), re.DOTALL)]


def test_the_readme_shows_the_dev_example(root):
    (shown,) = blocks(root / "README.md", "yaml")
    assert yaml.safe_load(shown) == yaml.safe_load((root / "stacks/Pulumi.dev.yaml").read_text())


def test_the_guides_give_valid_config(root):
    region, *listed, described = map(yaml.safe_load, blocks(root / "docs/capacity.md", "yaml"))
    regions = {"us-east-2": {"pools": {name: pool for each in listed for name, pool in each.items()}}, **region}
    types = described["gpufleet:instanceTypes"]
    config = parse({"primaryRegion": "us-east-2", "regions": regions, "instanceTypes": types})
    assert len({pool.market for each in config.regions.values() for pool in each.pools.values()}) == 4


def test_the_component_examples_run_or_are_from_the_example_project(root, recorded):
    first, cluster, shared, unit_test = blocks(root / "docs/components.md", "python")
    assert recorded(lambda: exec(first, {})).one("aws:eks/cluster:Cluster").region == "us-west-2"
    assert recorded(lambda: exec(shared, {})).one(":AmiCopy").region == "us-east-2"
    # tests/e2e deploys the first of these, and tests/components runs the second.
    assert (root / "examples/component/cluster.py").read_text().endswith(cluster)
    assert (root / "examples/component/test_cluster.py").read_text() == unit_test


def test_links_lead_to_a_file_and_its_heading(pages):
    broken = []
    for page in pages:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def test_the_readme_links_every_page(pages):
    readme, *manual = pages
    assert [page.name for page in manual if f"(docs/{page.name})" not in readme.read_text()] == []


def test_the_files_that_are_named_exist(root, pages):
    folders = "awsclient|benchmarks|bin|cli|components|examples|images|lambdas|ops|sandbox|spec|stacks|tests"
    named = {path for page in pages for path in re.findall(rf"[` ]((?:{folders})/[\w./-]*)[` ]", page.read_text())}
    assert "spec/pins.py" in named
    assert [path for path in sorted(named) if not (root / path).exists()] == []


def test_the_commands_and_options_that_are_shown_exist(pages):
    lines = {line for page in pages for line in re.findall(r"(?:^|bin/|\| )gpufleet ([^#|\n]+)", code(page), re.M)}
    assert len(lines) > 20
    for line in lines:
        command, words = typer.main.get_command(app), line.split()
        while words and not words[0].startswith("-") and hasattr(command, "commands"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in parameter.opts + parameter.secondary_opts}
        assert set(re.findall(r"(?<!\S)--[a-z-]+", line.partition(" -- ")[0])) <= known, line
