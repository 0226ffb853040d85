"""Invokes the reconciler as AWS would: every minute, when it is woken, and when its own delayed message arrives."""

from contextlib import suppress
from dataclasses import dataclass, field

from botocore.exceptions import BotoCoreError, ClientError

from gpufleet.lambdas.clients.kubernetes import KubernetesError


@dataclass
class Timeline:
    seconds: float | None = None
    """How long it took until the condition held."""
    passes: list = field(default_factory=list)
    killed: int = 0
    longest: float = 0
    """The seconds of the longest invocation."""

    @property
    def errors(self):
        return {error for run in self.passes for error in run.errors}


def run_until(world, done, limit, pod_seconds=0):
    """Kubelets act between invocations and during time-outs, but start no pod in the first `pod_seconds`."""
    timeline, began = Timeline(), world.time
    scheduled, messages = began + (60 if world.wakes else 0), []
    world.delayed.clear()
    world.meanwhile = lambda: world.machines.run_pods(ready=world.time - began >= pod_seconds)
    while world.time - began < limit:
        if not world.wakes:
            at, body = min([(scheduled, ""), *messages])
            world.time = max(world.time, at)
            if body:
                messages.remove((at, body))
                world.deliver(world.record(body, sender="reconciler"))
                continue
            scheduled += 60
        world.meanwhile()
        invoked_at = world.time
        with suppress(BotoCoreError, ClientError, KubernetesError):
            passes = world.tick(world.wakes.pop(0) if world.wakes else None)
            timeline.passes += passes or ()
            timeline.killed += passes is None
        timeline.longest = max(timeline.longest, world.time - invoked_at)
        messages += [(world.time + delay, body) for delay, body in world.delayed]
        world.delayed.clear()
        world.storage.advance()
        if done():
            timeline.seconds = world.time - began
            break
    world.meanwhile = lambda: None
    return timeline
