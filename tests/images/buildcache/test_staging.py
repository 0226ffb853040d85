import platform
import socket
from dataclasses import replace

import pytest

from gpufleet.images.buildcache.programs import BuildCacheError, remove
from gpufleet.spec.buildcache import HOURLY, ON_DEMAND

from .sample import git, unit

pytestmark = pytest.mark.tools


def head(farm):
    return git(farm.tree, "rev-parse", "HEAD")


def without_cache(farm):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        farm.use(replace(farm.project, git_cache=f"http://127.0.0.1:{closed.getsockname()[1]}"))


@pytest.mark.parametrize("cached", [True, False])
def test_every_kind_of_ref(farm, cached):
    upstream = farm.upstream
    old = upstream.head()
    built = upstream.commit(unit(0, 2))
    farm.build()
    farm.mirrors.refresh() if cached else without_cache(farm)
    # All of these are newer than the tree and the mirror.
    refs = {"pr/1": upstream.pull_request(1, unit(1, 3), submodule=77)}
    refs["pr/2"] = upstream.pull_request(2, unit(1, 4), mergeable=False)
    git(upstream.work, "checkout", "--quiet", "-b", "gh/ann/1")
    refs["gh/ann/1"] = upstream.commit(unit(1, 5))
    git(upstream.work, "tag", "--annotate", "--message", "One", "v1.0", old)
    refs |= {"v1.0": old, refs["gh/ann/1"][:9]: refs["gh/ann/1"], refs["pr/2"]: refs["pr/2"], built: built}
    assert refs["pr/1"] != upstream.head("refs/pull/1/head")

    for ref, commit in refs.items():
        farm.stage(ref)
        assert head(farm) == commit == farm.stager.ready.read_text().strip(), ref
        assert git(farm.tree, "status", "--porcelain") == ""
        assert ("77" in (farm.tree / "third_party/lib/lib.cpp").read_text()) == (ref == "pr/1")
        assert (farm.home / ".app-built").exists() == (commit == built)
    assert git(farm.tree / "third_party/lib", "remote", "get-url", "origin") == upstream.url.replace("app", "lib")


@pytest.mark.parametrize("ref", ["pr/404", "no-such-branch", "deadbeef", "f" * 40, "--upload-pack=touch x", "a:b"])
def test_a_bad_ref_is_reported_and_the_default_tree_is_moved_aside(farm, ref):
    farm.mirrors.refresh()
    with pytest.raises(
        BuildCacheError, match=r"--ref failed.*~/app-default.*is not a branch, tag, commit or pull request"
    ):
        farm.stage(ref)
    assert not farm.tree.exists()
    assert git(farm.home / "app-default", "rev-parse", "HEAD") == farm.upstream.head()


def test_a_repository_that_is_down_is_not_called_a_bad_ref(farm):
    farm.build()
    farm.mirrors.refresh()
    farm.upstream.__exit__()
    assert farm.stage().endswith("built.")
    with pytest.raises(BuildCacheError, match="unable to connect"):
        farm.stage("pr/1")


def test_with_no_source_at_all_the_user_is_told_and_nothing_is_left(farm):
    farm.use(replace(farm.project, repository=f"{farm.project.git_cache}/absent.git"))
    with pytest.raises(BuildCacheError, match=r"Nothing was staged: .*absent\.git.* not found"):
        farm.new_pod().stage_for_owner("")
    assert {path.name for path in farm.home.iterdir()} == {".app-staging"}


def test_staging_falls_back_from_the_node_to_the_store_to_a_clone(farm, capsys):
    farm.build()
    farm.node.refresh(farm.store)
    farm.mirrors.refresh()

    def staged():
        before = farm.upstream.connections
        capsys.readouterr()
        farm.stage()
        assert head(farm) == farm.upstream.head()
        return capsys.readouterr().out, farm.upstream.connections - before

    assert "the node's tree" in staged()[0]
    remove(farm.trees)
    assert "the hourly archive" in staged()[0]
    remove(farm.store.root / HOURLY)
    log, through_cache = staged()
    assert "a clone" in log
    assert "cache" not in log
    without_cache(farm)
    assert through_cache == 1 < staged()[1]


def test_another_architecture_gets_only_the_source(farm, monkeypatch):
    farm.build()
    monkeypatch.setattr(platform, "machine", lambda: "other")
    farm.node.refresh(farm.store)
    assert farm.stage().endswith("not built.")
    assert (farm.tree / "third_party/lib/lib.cpp").exists()
    assert not (farm.tree / "build").exists()
    assert not (farm.home / ".app-built").exists()


def test_none_takes_the_warm_pods_tree_away(farm):
    farm.stage("none")
    assert {path.name for path in farm.home.iterdir()} == {".app-staging"}


@pytest.mark.parametrize("ref", ["", "none", "main"])
def test_a_folder_of_the_users_own_is_left_alone(farm, ref):
    stager = farm.new_pod()
    farm.tree.mkdir()
    (farm.tree / "work").write_text("mine")
    with pytest.raises(BuildCacheError, match="already there"):
        stager.stage_for_owner(ref)
    assert [path.read_text() for path in farm.tree.iterdir()] == ["mine"]


@pytest.mark.parametrize("prebuilt", [False, True])
def test_edits_made_just_after_the_claim_are_kept(farm, prebuilt):
    farm.build()
    merge = farm.upstream.pull_request(1, unit(0, 5))
    if prebuilt:
        farm.build(merge, ON_DEMAND)
    stager = farm.new_pod()
    stager.warm_up()
    (farm.tree / "src/unit0.cpp").write_text("in the way")
    (farm.tree / "notes").write_text("beside it")
    stager.stage_for_owner("pr/1")
    assert head(farm) == merge
    assert (farm.tree / "notes").read_text() == "beside it"
    assert git(farm.tree, "show", "stash:src/unit0.cpp") == "in the way"


def test_a_warm_pod_takes_newer_trees_until_it_is_claimed(farm):
    def publish(value):
        farm.home.rename(farm.folder / "pod")
        farm.upstream.commit(unit(0, value))
        commit = farm.build().commit
        farm.node.refresh(farm.store)
        remove(farm.home)
        (farm.folder / "pod").rename(farm.home)
        return commit

    stager = farm.new_pod()
    stager.warm_up()
    newer = publish(2)
    stager.renew(unclaimed=lambda: True)
    assert head(farm) == newer
    assert (farm.home / ".app-built/build/all").exists()
    publish(3)
    stager.renew(unclaimed=lambda: False)
    assert head(farm) == newer
    assert not (farm.home / ".app-new").exists()


def test_a_job_imports_the_tree_even_if_its_binaries_are_older(farm):
    farm.build()
    farm.upstream.pull_request(1, unit(0, 5))
    stager = farm.new_pod()
    assert "last built at" in stager.stage_for_owner("pr/1", for_job=True)
    assert "5" in (farm.home / ".app-built/src/unit0.cpp").read_text()
