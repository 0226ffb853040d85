"""A fake of EC2's DescribeInstanceStatus."""

from collections import defaultdict
from datetime import UTC, datetime

_CHECKS = ("SystemStatus", "InstanceStatus", "AttachedEbsStatus")


class InstanceStatus:
    def __init__(self, machines):
        self._machines = machines
        self.events = defaultdict(list)
        self.checks = defaultdict(dict)
        """By instance id, then by check: a status other than `ok`."""
        self.strangers = 0
        """The account's other instances, which are listed first."""

    def schedule(self, node, code, not_before):
        """Returns the event, for a test to move or withdraw. Only reboots and maintenance have a window."""
        event = {"Code": code, "Description": "The instance is running on degraded hardware"}
        event["NotBefore"] = datetime.fromtimestamp(not_before, UTC)
        if code not in ("instance-stop", "instance-retirement"):
            event["NotAfter"] = datetime.fromtimestamp(not_before + 7200, UTC)
        self.events[self._machines.instance_of(node)].append(event)
        return event

    def answer(self, params):
        assert "InstanceIds" not in params
        assert 5 <= params["MaxResults"] <= 1000
        ids = [*(f"i-f{number:016x}" for number in range(self.strangers)), *self._machines.instances]
        start = int(params.get("NextToken", 0))
        end = start + params["MaxResults"]
        page = {"InstanceStatuses": [self._status(each) for each in ids[start:end]]}
        return page | ({"NextToken": str(end)} if end < len(ids) else {})

    def _status(self, instance):
        checks = dict.fromkeys(_CHECKS, "ok") | self.checks.get(instance, {})
        events = {"Events": self.events[instance]} if instance in self.events else {}
        return {"InstanceId": instance, **{name: {"Status": status} for name, status in checks.items()}, **events}
