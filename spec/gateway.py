"""The contract between the SSH gateway's image, its deployment and the control plane."""

NAMESPACE = "gateway"
NAME = "gateway"
LABELS = {"app.kubernetes.io/name": NAME}
USER = "jump"
FOLDER = "/opt/gateway"
PROGRAM = f"{FOLDER}/bin/gateway"

# The first replica to start fills this Secret, so the key is never part of a plan.
HOST_KEY_SECRET = "host-key"
ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"

# The gpu-dev client already needs port 22, to reach GitHub.
PUBLIC_PORT = 22
TLS_PORT = 443
SSH_PORT = 2222
TUNNEL_PORT = 8080
READY_PORT = 8099
READY_PATH = "/ready"
# Below the range that Kubernetes assigns automatically, and not 30080, which gpu-dev's Grafana uses if adopted.
NODE_PORTS = {SSH_PORT: 30022, TUNNEL_PORT: 30023, READY_PORT: 30024}

# The only domains that the client's own proxy connects to.
CLIENT_DOMAINS = ("devservers.io", "east1.devservers.io", "test.devservers.io")


# The attribute of each availability row that tells a user's set-up script the gateway, as `route` gives it.
ROUTE_ATTRIBUTE = "ssh_gateway"


def alias(reservation_id: str) -> str:
    """The client's SSH host name for a reservation."""
    return f"gpu-dev-{reservation_id[:8]}"


def route(host: str, port: int) -> str:
    return f"p{port}.{host}"


def routed_name(label: str, host: str, port: int) -> str:
    """Returns a host name that is not in DNS, but encodes the route to a pod for ops/client_setup/'s ProxyCommand."""
    return f"{label}.{route(host, port)}"
