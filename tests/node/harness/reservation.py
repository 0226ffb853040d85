"""A reservation, as its user and a test see it."""

import shlex

from gpufleet.lambdas.clients.dynamo import encode
from gpufleet.spec import names, podstate, tables

from .waiting import TIMEOUT, until

FINAL = ("cancelled", "expired", "failed")


class Reservation:
    def __init__(self, fleet, key, user):
        self._fleet, self.id, self.user = fleet, key, user

    @property
    def row(self):
        return self._fleet.rows().get(self.id, {})

    @property
    def status(self):
        return self.row.get("status")

    @property
    def pod(self):
        """Its pod's object, or None."""
        name = self.row.get("pod_name")
        return next(iter(self._fleet.find_pods(names.DEV_NAMESPACE, name=name)), None) if name else None

    @property
    def node(self):
        return self._fleet.nodes[self.pod["spec"]["nodeName"]]

    def log(self):
        """The agent's log."""
        return self._fleet.log(names.DEV_NAMESPACE, self.row["pod_name"], podstate.CONTAINER)

    def wait_for(self, *statuses, timeout=TIMEOUT):
        """Fails at once if the reservation ends in another way."""
        until(lambda: self.status in (*statuses, *FINAL), lambda: self.row, timeout)
        assert self.status in statuses, self.row
        return self

    def wait_until_gone(self, timeout=TIMEOUT):
        until(lambda: self.status in FINAL and not self.pod, lambda: self.row, timeout)

    def command(self, command=None, *options):
        """The row's `ssh_command` as a list, with more options for ssh and a command for the pod."""
        program, *words = shlex.split(self.row["ssh_command"])
        return [program, "-oBatchMode=yes", *options, *words, *([command] if command else [])]

    def try_ssh(self, command, *options, user=None, stdin="", timeout=120):
        return self._fleet.laptop(user or self.user).run(self.command(command, *options), stdin, timeout)

    def ssh(self, command, *options, **more):
        """Returns the output of a command that must succeed at the first try."""
        done = self.try_ssh(command, *options, **more)
        assert done.returncode == 0, f"{command}: status {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done.stdout.strip()

    def start_ssh(self, command=None, *options, **popen):
        """Returns a running ssh, with pipes. Pass `-tt` for a terminal."""
        return self._fleet.laptop(self.user).start(self.command(command, *options), **popen)

    def act(self, action, **fields):
        self._fleet.act(self.id, self.user, action=action, **fields)

    def cancel(self):
        self._fleet.cancel(self.id, self.user)

    def extend(self, hours):
        self.act("extend_reservation", extension_hours=hours)

    def edit_row(self, **attributes):
        """Changes the row behind the control plane's back, such as to bring its expiry forward, and runs a pass."""
        with self._fleet.lock:
            self._fleet.db.update_item(
                TableName=self._fleet.settings.names.table(tables.RESERVATIONS.name),
                Key={"reservation_id": encode(self.id)},
                UpdateExpression="SET " + ", ".join(f"#{name} = :{name}" for name in attributes),
                ExpressionAttributeNames={f"#{name}": name for name in attributes},
                ExpressionAttributeValues={f":{name}": encode(value) for name, value in attributes.items()},
            )
        self._fleet.tick()
