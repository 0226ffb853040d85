"""EventBridge rules that invoke a Lambda function."""

from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_aws as aws

from ..base import Component


def add_event_rule(
    name: str,
    parent: Component,
    function: aws.lambda_.Function,
    function_name: str,
    key: str,
    *,
    alias: aws.lambda_.Alias | None = None,
    payload: str | None = None,
    needs: Sequence[pulumi.Resource] = (),
    **when: Any,
) -> None:
    """Creates a rule that invokes `function`. `key` is unique per function; `when` is the schedule or pattern."""
    name = f"{name}-{key}"
    # The function comes first, or its old code would get, and could misread, the events that a new pattern adds.
    rule = aws.cloudwatch.EventRule(
        name, name=f"{function_name}-{key}", **when, opts=parent.child(depends_on=[function])
    )
    allowed = aws.lambda_.Permission(
        name,
        statement_id=key,
        action="lambda:InvokeFunction",
        function=function.name,
        qualifier=alias.name if alias else None,
        principal="events.amazonaws.com",
        source_arn=rule.arn,
        opts=parent.child(),
    )
    aws.cloudwatch.EventTarget(
        name,
        rule=rule.name,
        target_id=key,
        arn=(alias or function).arn,
        input=payload,
        opts=parent.child(depends_on=[allowed, *needs]),
    )
