"""A small C++ project with a submodule, on a git server of its own, and the programs that build it."""

import os
import shutil
import socketserver
import subprocess
import threading

from gpufleet.sandbox.tools import install_once

PINS = ("ccache=4.14", "cmake=4.4.4", "ninja=1.13.2", "zstd=1.5.7")
COMMAND = "cmake -S . -B build -G Ninja && cmake --build build"
CHECK = "build/app"
ENV = {"CMAKE_CXX_COMPILER_LAUNCHER": "ccache"}
GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "no_proxy": "*",
    **{f"GIT_{who}_{what}": "tester@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}


def programs():
    """A folder for PATH."""
    pins = PINS if shutil.which("c++") else (*PINS, "gxx=16.2.0")

    def install(folder):
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), "micromamba")
        channel = ("--override-channels", "--channel", "conda-forge")
        subprocess.run([conda, "create", "--yes", "--quiet", "--prefix", folder, *channel, *pins], check=True)

    return install_once("build-tools", pins, install) / "bin"


def git(folder, *arguments):
    command = ["git", "-C", folder, *arguments]
    return subprocess.run(command, env=os.environ | GIT, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def unit(number, value=1, header=""):
    return {f"src/unit{number}.cpp": f"{header}int unit{number}() {{ return {value}; }}\n"}


class Upstream(socketserver.ThreadingTCPServer):
    """`git daemon`, by default on loopback. The program prints the sum of its units' values and the submodule's."""

    daemon_threads = allow_reuse_address = True

    def __init__(self, folder, units=2, header="", copy_of=None, address=("127.0.0.1", 0)):
        super().__init__(address, None)
        self.folder, self.work, self.connections = folder, folder / "app", 0
        self.url = "git://{}:{}/app".format(*self.server_address)
        if copy_of:
            shutil.copytree(copy_of, folder)
        else:
            self._create(units, header)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, request, _):
        self.connections += 1
        daemon = ["git", "daemon", "--inetd", "--export-all", "--log-destination=none", f"--base-path={self.folder}"]
        subprocess.run(daemon, stdin=request, stdout=request, stderr=subprocess.DEVNULL, check=False)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def head(self, ref="main"):
        return git(self.work, "rev-parse", ref)

    def commit(self, files, name="app"):
        for path, text in files.items():
            (self.folder / name / path).parent.mkdir(exist_ok=True)
            (self.folder / name / path).write_text(text)
            git(self.folder / name, "add", path)
        git(self.folder / name, "commit", "--quiet", "--allow-empty", "--message", f"Change {len(files)} files")
        return git(self.folder / name, "rev-parse", "HEAD")

    def bump_submodule(self, value):
        commit = self.commit({"lib.cpp": f"int lib() {{ return {value}; }}\n"}, "lib")
        git(self.work, "update-index", "--add", "--cacheinfo", f"160000,{commit},third_party/lib")

    def pull_request(self, number, files, mergeable=True, submodule=None):
        """Returns what it should resolve to. As on GitHub, no branch holds it."""
        git(self.work, "checkout", "--quiet", "--detach")
        if submodule:
            self.bump_submodule(submodule)
        commit = self.commit(files)
        git(self.work, "update-ref", f"refs/pull/{number}/head", commit)
        if mergeable:
            commit = git(self.work, "commit-tree", "-m", "Merge", "-p", "main", "-p", commit, f"{commit}^{{tree}}")
            git(self.work, "update-ref", f"refs/pull/{number}/merge", commit)
        git(self.work, "checkout", "--quiet", "main")
        return commit

    def _create(self, units, header):
        for name in ("app", "lib"):
            (self.folder / name).mkdir(parents=True)
            git(self.folder / name, "init", "--quiet", "--initial-branch=main", "--template=")
            git(self.folder / name, "config", "uploadpack.allowAnySHA1InWant", "true")
        self.bump_submodule(0)
        calls = ["lib()", *(f"unit{number}()" for number in range(units))]
        declarations = "".join(f"int {call};\n" for call in calls)
        total = "+".join(calls)
        files = {
            ".gitignore": "/build/\n",
            ".gitmodules": '[submodule "third_party/lib"]\n\tpath = third_party/lib\n\turl = ../lib\n',
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(app CXX)\nfile(GLOB sources src/*.cpp)\n"
            "add_executable(app ${sources} third_party/lib/lib.cpp)\n",
            "src/main.cpp": f'#include <cstdio>\n{declarations}int main() {{ std::printf("%d", {total}); }}\n',
        }
        for number in range(units):
            files |= unit(number, header=header)
        self.commit(files)
