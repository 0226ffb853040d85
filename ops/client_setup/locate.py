"""Prints the SSH host name of an active reservation's pod, given the pod's name or gpu-dev-<short id>.

With no name, it prints the part of such a host name that leads to the region's gateway. It runs on a user's machine
with the client's Python, because the client cannot find reservations shared with a user.
"""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

PREFIX = "pytorch-gpu-dev"
# The proxy gives up on this status. On any other failure, it uses a route that it has seen before.
NO_MATCH = 3
_HOST = r"[a-z0-9][a-z0-9.-]+"


def locate(name: str) -> str | None:
    for region in _regions():
        query = _dynamodb(region).get_paginator("query")
        pages = query.paginate(
            TableName=f"{PREFIX}-reservations",
            IndexName="StatusIndex",
            KeyConditionExpression="#status = :active",
            ExpressionAttributeNames={"#status": "status"},
            ExpressionAttributeValues={":active": {"S": "active"}},
            ProjectionExpression="reservation_id, pod_name, ssh_command",
        )
        rows = list(pages.search("Items[?ssh_command].[reservation_id.S, pod_name.S, ssh_command.S]"))
        # Clients choose their own ids, and so their pods' names. Refuse a name that matches two reservations.
        found = [row for row in rows if name in (row[1], f"gpu-dev-{row[0][:8]}")]
        if len(found) == 1 and (host := re.search(f"@({_HOST})$", found[0][2])):
            return host[1]
    return None


def gateway() -> str | None:
    rows = _dynamodb(_regions()[0]).scan(TableName=f"{PREFIX}-gpu-availability", Limit=1)["Items"]
    route = rows[0].get("@ROUTE_ATTRIBUTE@", {}).get("S", "") if rows else ""
    return route if re.fullmatch(_HOST, route) else None


def _regions() -> list[str]:
    """The gpu-dev SDK takes its region from the file, but the gpu-dev command takes it from the environment."""
    settings = json.loads((Path.home() / ".config/gpu-dev/config.json").read_text())
    ambient = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return list(dict.fromkeys(filter(None, (settings["region"], ambient))))


def _dynamodb(region: str) -> Any:
    import boto3
    from botocore.config import Config

    session = boto3.Session()
    if "gpu-dev" in session.available_profiles:
        session = boto3.Session(profile_name="gpu-dev")
    config = Config(connect_timeout=3, read_timeout=5, retries={"total_max_attempts": 2})
    return session.client("dynamodb", region, config=config)


def main(name: str = "") -> int:
    try:
        found = locate(name) if name else gateway()
    except Exception as error:
        print(f"gpu-dev-ssh-proxy: cannot look {name} up, so sign in to AWS: {error!r}", file=sys.stderr)
        return 1
    if found is None:
        problem = f"{name} does not match exactly one active reservation in {' or '.join(_regions())}"
        print(f"gpu-dev-ssh-proxy: {problem}", file=sys.stderr)
        return NO_MATCH
    print(found)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
