#!/bin/sh
# The ProxyCommand of the client in a pod: gpu-dev-ssh-proxy HOST PORT. That client may use only the pod's own region,
# so every host is behind that region's gateway.
set -eu

label=${1:-}
label=${label%%.*}
case $label in
  '' | -* | *[!A-Za-z0-9-]*)
    echo "usage: gpu-dev-ssh-proxy HOST [PORT], as a ProxyCommand of ssh" >&2
    exit 2
    ;;
esac

# The Service needs no NAT gateway, and is not limited by sshAllowedCidrs.
gateway=@SERVICE@:@SERVICE_PORT@
getent hosts @SERVICE@ >/dev/null 2>&1 || gateway=${GPUFLEET_GATEWAY:-$gateway}
exec ssh -o StrictHostKeyChecking=accept-new -o UserKnownHostsFile=@KNOWN_HOSTS@ -S none \
  -W "$label:@POD_PORT@" -p "${gateway##*:}" -l @USER@ "${gateway%:*}"
