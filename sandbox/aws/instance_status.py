"""EC2's scheduled events. No API creates one, so here a tag on the instance does."""

from datetime import datetime

from .calls import Call, handles
from .moto_api import Json

# Its value is an event code and an ISO 8601 time, such as `instance-retirement 2027-01-15T08:00Z`.
EVENT_TAG = "sandbox:scheduled-event"


class InstanceStatus:
    @handles("ec2", "DescribeInstanceStatus")
    def describe(self, call: Call) -> Json:
        result = call.forward()
        for status in result["InstanceStatuses"]:
            if tag := call.backend("ec2").tags.get(status["InstanceId"], {}).get(EVENT_TAG):
                code, _, start = tag.partition(" ")
                event = {"Code": code, "Description": "The instance is running on degraded hardware"}
                status["Events"] = [event | {"NotBefore": datetime.fromisoformat(start)}]
        return result
