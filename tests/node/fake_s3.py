"""Runs a command in a pod, beside Pod Identity's credentials endpoint and an S3 that admits only those credentials."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "the-service-accounts-token"
CREDENTIALS = {"AccessKeyId": "POD", "SecretAccessKey": "x", "Token": "session", "Expiration": "2999-01-01T00:00:00Z"}
objects = {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        path, authorization = self.path.partition("?")[0], self.headers.get("Authorization", "")
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path == "/v1/credentials" and authorization == TOKEN:
            status, body = 200, json.dumps(CREDENTIALS).encode()
        # The role may neither create a bucket nor set an ACL.
        elif "Credential=POD/" not in authorization or path.count("/") < 2 or "x-amz-acl" in self.headers:
            status, body = 403, b""
        else:
            if self.command == "PUT":
                objects[path] = sent
            status, body = (200, objects[path]) if path in objects else (404, b"")
        self.send_response(status)
        self.send_header("ETag", f'"{hashlib.md5(body).hexdigest()}"')
        self.send_header("Last-Modified", self.date_time_string())
        self.send_header("Content-Length", "0" if self.command == "PUT" else str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_PUT = do_GET


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    with tempfile.NamedTemporaryFile("w") as token:
        print(TOKEN, end="", file=token, flush=True)
        variables = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{url}/v1/credentials",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": token.name,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": url,
            "RCLONE_CONFIG_AWS_ENDPOINT": url,
        }
        sys.exit(subprocess.call(["sh", "-ec", sys.argv[1]], env=os.environ | variables))
