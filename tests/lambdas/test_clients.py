import base64
import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import Mock
from urllib.parse import parse_qs, urlsplit

import boto3
import pytest
from botocore.awsrequest import AWSResponse
from botocore.signers import RequestSigner
from botocore.stub import Stubber

from gpufleet.lambdas.clients import github, kubernetes
from gpufleet.lambdas.clients.aws import Aws
from gpufleet.lambdas.reservations.store import Store
from gpufleet.spec.names import Names

from .harness.machines import NODES
from .harness.world import REGION, key_of, pool, session


def test_the_eks_token_is_the_url_that_botocore_presigns(monkeypatch):
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime(2027, 1, 1, tzinfo=UTC))
    sts = session().client("sts").meta.service_model.service_id
    signer = RequestSigner(sts, REGION, "sts", "v4", session().get_credentials(), session().events)
    address = f"https://sts.{REGION}.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15"
    request = {"method": "GET", "url": address, "body": {}, "headers": {"x-k8s-aws-id": "fleet"}, "context": {}}

    prefix, _, encoded = Aws(session()).eks_token("fleet").partition(".")

    signed = base64.urlsafe_b64decode(encoded + "==").decode()
    assert (prefix, "=" in encoded) == ("k8s-aws-v1", False)
    assert signed == signer.generate_presigned_url(request, "GetCallerIdentity", expires_in=60)
    assert parse_qs(urlsplit(signed).query)["X-Amz-SignedHeaders"] == ["host;x-k8s-aws-id"]


def test_unprocessed_dynamodb_keys_are_retried():
    aws, names = Aws(session()), Names()
    table, first, second = names.table("reservations"), {"reservation_id": {"S": "a"}}, {"reservation_id": {"S": "b"}}
    with Stubber(aws["dynamodb"]) as stub:
        stub.add_response(
            "batch_get_item", {"Responses": {table: [first]}, "UnprocessedKeys": {table: {"Keys": [second]}}}
        )
        again = {"RequestItems": {table: {"Keys": [second], "ConsistentRead": True}}}
        stub.add_response("batch_get_item", {"Responses": {table: [second]}}, again)

        assert Store(aws, names, float).get_items({"a", "b"}) == [first, second]


def test_a_batch_of_rows_skips_botocores_parser_and_reads_the_same():
    item = {"reservation_id": {"S": "a"}, "keys": {"M": {"ann": {"L": [{"N": "1.5"}, {"BOOL": True}]}}}}
    body = json.dumps({"Responses": {"rows": [item]}, "UnprocessedKeys": {}}).encode()
    replies = []
    for make in (boto3.Session.client, lambda each, service: Aws(each)[service]):
        own = boto3.Session("testing", "testing", region_name=REGION)
        db = make(own, "dynamodb")
        db.meta.events.register("before-send", lambda **_: AWSResponse("", 200, {}, Mock(stream=lambda: [body])))
        replies.append(db.batch_get_item(RequestItems={"rows": {"Keys": [{"reservation_id": {"S": "a"}}]}}))

    assert replies[0] == replies[1]
    assert replies[1]["Responses"] == {"rows": [item]}


def test_lists_follow_their_pages(any_region, monkeypatch):
    world = any_region(pool("t4", 5))
    monkeypatch.setattr(kubernetes, "_PAGE", 2)

    assert len({node["metadata"]["name"] for node in kubernetes.list_all(world.kubernetes, NODES)}) == 5


def test_github_over_http(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waited as long as GitHub asked"))

    class Keys(BaseHTTPRequestHandler):
        def do_GET(self):
            moved = {"/old.keys": "/ann.keys", "/private.keys": "/login?return_to=x", "/login?return_to=x": "/login"}
            self.send_response(302 if self.path in moved else {"/ann.keys": 200, "/busy.keys": 429}.get(self.path, 404))
            self.send_header(*("Location", moved[self.path]) if self.path in moved else ("Retry-After", "60"))
            self.end_headers()
            self.wfile.write(key_of("ann").encode())

    with HTTPServer(("127.0.0.1", 0), Keys) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        client = github.GitHub(f"http://127.0.0.1:{server.server_port}/", github.Https(), str, float)
        assert (client.keys("ann"), client.keys("nobody")) == ((key_of("ann"),), ())
        with pytest.raises(github.GitHubError, match="429"):
            client.keys("busy")
        assert client.keys("old") == (key_of("ann"),)
        with pytest.raises(github.SignInRequired):
            client.keys("private")
        server.shutdown()
