import time

TIMEOUT = 180


def until(condition, what="", timeout=TIMEOUT, every=0.2):
    """Returns the first true value of `condition`. `what` is text, or a function that describes the last state."""
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up after {timeout} s: {what() if callable(what) else what}"
        time.sleep(every)
    return found
