"""An IPython startup file, which shows the latest notice after a cell. A notebook has no terminal and no prompt.

It runs in the user's Python and namespace, so it imports nothing of the agent's and leaves no names behind.
"""


def _gpufleet_show_notices() -> None:
    import sys
    from pathlib import Path

    shown = ""

    def show(*_: object) -> None:
        nonlocal shown
        try:
            latest = Path("/var/lib/gpufleet/notice").read_text(encoding="utf-8")
        except OSError:
            latest = ""
        if latest and latest != shown:
            sys.stderr.write("gpu-dev: " + latest)
        shown = latest

    globals()["get_ipython"]().events.register("post_run_cell", show)


if __name__ == "__main__":
    _gpufleet_show_notices()
del _gpufleet_show_notices
