"""A fake of SQS's redelivery: visibility timeouts, receive counts and the dead-letter queue."""

from gpufleet.lambdas.manifest import MAX_RECEIVES

VISIBILITY_TIMEOUT = 180


class Queue:
    def __init__(self, deliver, now):
        self._deliver, self._now = deliver, now
        self._messages = {}
        """By receipt handle: [when it is visible, its record]."""
        self.dead_letters = []

    def put(self, record):
        self._messages[record["messageId"]] = [self._now(), record | {"receiptHandle": record["messageId"]}]

    def poll(self):
        """Delivers each visible message once."""
        for handle, (visible_at, record) in list(self._messages.items()):
            if visible_at > self._now():
                continue
            self._messages[handle][0] = self._now() + VISIBILITY_TIMEOUT
            if int(record["attributes"]["ApproximateReceiveCount"]) >= MAX_RECEIVES:
                self.dead_letters.append(self._messages.pop(handle)[1])
            elif self._deliver(record):
                del self._messages[handle]

    def answer(self, operation, params):
        if operation == "ChangeMessageVisibility" and params["ReceiptHandle"] in self._messages:
            self._messages[params["ReceiptHandle"]][0] = self._now() + params["VisibilityTimeout"]
        if operation != "GetQueueAttributes":
            return {}
        hidden = sum(visible_at > self._now() for visible_at, _ in self._messages.values())
        counts = {"Messages": len(self._messages) - hidden, "MessagesNotVisible": hidden}
        attributes = {f"ApproximateNumberOf{name}": str(count) for name, count in counts.items()}
        return {"Attributes": {name: attributes[name] for name in params["AttributeNames"]}}
