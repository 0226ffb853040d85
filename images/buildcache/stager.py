"""Puts the project's tree in a pod's home from the best available source, then checks out a ref."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from ...spec.buildcache import HOURLY, Project
from ..files import read_object
from . import archive, git
from .archive import Entry
from .node import NodeTrees
from .programs import BuildCacheError, link_atomically, log, remove
from .remote import Remote
from .store import Store

# Stored inside the tree, so that it moves with the tree. A tree without this file belongs to the user.
_ORIGIN = ".git/gpufleet-origin.json"


@dataclass(frozen=True)
class Source:
    entry: Entry | None
    make: Callable[[Path], str]
    """Creates the tree, and returns a description of its source."""


class Stager:
    """Stages a tree, and writes the markers that `gpu-dev submit` reads: `.<name>-staging` and `.<name>-ready`."""

    def __init__(self, project: Project, home: Path, store: Store, node: NodeTrees) -> None:
        self._project, self._store, self._node, self._remote = project, store, node, Remote(project)
        self.tree = home / project.directory
        self.busy, self.ready, self.log, self._new, self._old = (
            home / f".{project.directory}-{end}" for end in ("staging", "ready", "staging.log", "new", "old")
        )
        self._built = Path(project.built_link(str(home)))
        self._tried: set[str] = set()

    def warm_up(self) -> None:
        """Stages the default tree. `busy` stays until the claim, since a command can arrive before the claim's ref."""
        self.busy.touch()
        self._remove_temporary()
        if not self.tree.exists():
            self._install(chain(self._newest(), [Source(None, self._clone)]))

    def renew(self, unclaimed: Callable[[], bool]) -> None:
        """Gives a warm pod a newer tree, if one has been built."""
        have = self._origin().get("name", "")
        for source in islice(self._newest(), 1):
            if source.entry and source.entry.name > have and source.entry.name not in self._tried:
                self._tried.add(source.entry.name)
                self._install([source], unclaimed)

    def stage_for_owner(self, ref: str, for_job: bool = False) -> str:
        """Stages `ref` and returns a message for the user, or raises BuildCacheError with one."""
        try:
            if self.tree.exists() and not self._origin():
                raise BuildCacheError(f"~/{self.tree.name} was already there, and is left alone")
            if ref == "none":
                return self._unstage()
            self.warm_up()
            if ref:
                self._move_to(ref)
            if for_job:
                # Even with older binaries, or none. Otherwise the job would import the image's release of the project.
                link_atomically(self._built, self.tree.name)
            return self._describe(ref)
        except (BuildCacheError, OSError) as error:
            raise BuildCacheError(self._handle_failure(ref, error, for_job)) from error
        finally:
            self._remove_temporary()

    def _move_to(self, ref: str) -> None:
        self.ready.unlink(missing_ok=True)
        self._built.unlink(missing_ok=True)
        # A container restart in the middle of a checkout leaves this lock behind.
        (self.tree / ".git/index.lock").unlink(missing_ok=True)
        commit = self._remote.fetch(self.tree, ref)
        exact = [source for source in self._builds_of(commit) if source.entry and source.entry.matches_architecture]
        if exact and self._origin()["built"] != commit and self._untouched():
            try:
                if self._install(exact, self._untouched):
                    return
            except BuildCacheError as failure:
                log(str(failure))
        try:
            self._remote.check_out(self.tree, commit, force=False)
        except BuildCacheError as failure:
            if "would be overwritten" not in str(failure) and "before you switch" not in str(failure):
                raise
            log("Files that were in the way are in `git stash list`")
            identity = {"user.name": "gpufleet", "user.email": "gpufleet@localhost"}
            git.git(self.tree, "stash", "--quiet", settings=identity)
            self._remote.check_out(self.tree, commit, force=False)

    def _describe(self, ref: str) -> str:
        commit = self._mark_ready()
        built = self._origin()["built"]
        state = "built" if built == commit else f"last built at {built[:12]}" if built else "not built"
        return f"~/{self.tree.name} is at {commit[:12]} ({ref or self._project.branch}), {state}."

    def _handle_failure(self, ref: str, error: Exception, for_job: bool) -> str:
        if for_job or ref in ("", "none") or not self._origin():
            return f"Nothing was staged{f' for {ref}' if ref else ''}: {error}."
        # Moved, so that a script that expects the ref in the tree fails instead of running at the wrong commit.
        aside = self.tree.with_name(f"{self.tree.name}-default")
        self._built.unlink(missing_ok=True)
        self.tree.rename(aside)
        self.ready.write_text("")
        return f"--ref failed, and the default tree is in ~/{aside.name}: {error}."

    def _unstage(self) -> str:
        for path in (self.ready, self._built):
            path.unlink(missing_ok=True)
        if self.tree.exists():
            remove(self._old)
            self.tree.rename(self._old)
        return "No source is staged, as asked."

    def _install(self, sources: Iterable[Source], still_wanted: Callable[[], bool] = lambda: True) -> bool:
        """Builds the tree from the first source that works, and renames it into place if it is still wanted."""
        problem: Exception | None = None
        for source in sources:
            try:
                log(f"Staged from {source.make(self._new)}")
                entry = source.entry
                built = entry.commit if entry and entry.matches_architecture else ""
                origin = {"name": entry.name if entry else "", "built": built, "state": _state(self._new)}
                remove(self._new / _ORIGIN)
                (self._new / _ORIGIN).write_text(json.dumps(origin))
            except (BuildCacheError, OSError) as error:
                log(str(problem := error))
                remove(self._new)
                continue
            if wanted := still_wanted():
                if self.tree.exists():
                    self.tree.rename(self._old)
                self._new.rename(self.tree)
                self._mark_ready()
            self._remove_temporary()
            return wanted
        raise BuildCacheError(str(problem))

    def _mark_ready(self) -> str:
        commit = git.git(self.tree, "rev-parse", "HEAD")
        if commit == self._origin()["built"]:
            link_atomically(self._built, self.tree.name)
        self.ready.write_text(f"{commit}\n")
        return commit

    def _newest(self) -> Iterator[Source]:
        yield from map(self._from_node, self._node.entries())
        yield from (self._from_store(HOURLY, entry) for entry in self._store.entries(HOURLY)[:3])

    def _builds_of(self, commit: str) -> list[Source]:
        on_node = [self._from_node(entry) for entry in self._node.entries() if entry.commit == commit]
        return on_node + [self._from_store(kind, entry) for kind, entry in self._store.builds_of(commit)]

    def _from_node(self, entry: Entry) -> Source:
        return Source(entry, lambda tree: f"the node's tree of {entry.commit}, by {self._node.copy(entry, tree)}")

    def _from_store(self, kind: str, entry: Entry) -> Source:
        def unpack(tree: Path) -> str:
            archive.unpack(self._store.path(kind, entry), entry, tree)
            return f"the {kind} archive of {entry.commit}"

        return Source(entry, unpack)

    def _clone(self, tree: Path) -> str:
        self._remote.clone(tree)
        self._remote.check_out(tree, self._remote.fetch(tree, self._project.branch))
        return "a clone"

    def _origin(self) -> dict[str, str]:
        return read_object(self.tree / _ORIGIN)

    def _untouched(self) -> bool:
        """Whether the tree is unmodified. A claimed pod's user is already logged in, and may have started work."""
        return _state(self.tree) == self._origin()["state"]

    def _remove_temporary(self) -> None:
        remove(self._new)
        remove(self._old)


def _state(tree: Path) -> str:
    """Returns the commit and the working tree's changes, some of which the build itself may have made."""
    return git.git(tree, "--no-optional-locks", "status", "--porcelain=v2", "--branch")
