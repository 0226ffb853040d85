"""An IPython startup file, which shows new notices after a cell. A notebook has no terminal and no prompt.

It runs in the user's Python and namespace, so it imports nothing of the agent's and leaves no names behind.
"""


def _gpufleet_show_notices() -> None:
    import sys
    from pathlib import Path

    shown: list[str] = []

    def show(*_: object) -> None:
        try:
            notices = Path("/var/lib/gpufleet/notice").read_text(encoding="utf-8").splitlines()
        except OSError:
            return
        sys.stderr.writelines(f"gpu-dev: {notice}\n" for notice in notices if notice not in shown)
        shown[:] = notices

    globals()["get_ipython"]().events.register("post_run_cell", show)


if __name__ == "__main__":
    _gpufleet_show_notices()
del _gpufleet_show_notices
