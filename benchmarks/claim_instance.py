"""One instance of the claim function, for claims.py. Prints the CPU seconds of its first claim and a later one.

With $SCHEDULED, its schedule fires first. Otherwise the first claim also pays for the instance's start.
"""

import json
import os
import time
from types import SimpleNamespace

import boto3
from botocore.awsrequest import AWSResponse

from gpufleet.lambdas.clients.aws import Aws
from gpufleet.lambdas.context import Context, deployed_settings
from gpufleet.lambdas.handlers import url

pod = json.loads(os.environ["POD"])


def aws(request, **_) -> AWSResponse:
    return AWSResponse(request.url, 200, {}, SimpleNamespace(stream=lambda: [b'{"Attributes": %s}' % row]))


def remember(params, **_) -> None:
    global row  # noqa: PLW0603
    row = json.dumps(params["Item"]).encode()


def kubernetes(method: str, *_) -> dict:
    return {"items": [pod], "metadata": {}} if method == "GET" else pod


def claim() -> None:
    caller = {"authorizer": {"iam": {"userArn": "arn:aws:iam::123456789012:user/ann"}}}
    reply = url.respond(context, {"body": os.environ["REQUEST"], "requestContext": caller})
    assert json.loads(reply["body"])["claimed"], reply


row, began = b"{}", 0.0
session = boto3.Session("testing", "testing", region_name=deployed_settings().region)
session.events.register("provide-client-params.dynamodb.PutItem", remember)
session.events.register("before-send", aws)
context = Context(deployed_settings(), Aws(session), kubernetes, lambda *_: (200, os.environ["KEY"]))
if "SCHEDULED" in os.environ:
    url.respond(context, {"source": "aws.events"})
    began = time.process_time()
claim()
first = time.process_time() - began
claim()
began = time.process_time()
claim()
print(json.dumps([first, time.process_time() - began]))
