"""Why the reconciler's circuit breaker gave a call no result. Neither means that there was nothing to read."""


class Unavailable(Exception):
    """The service timed out, on this call or lately. A write may or may not have happened."""


class Deferred(Exception):
    """The call was not made, for lack of time. The next pass can make it."""
