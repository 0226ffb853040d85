#!/usr/bin/env bash
# Brings up a node's network, and keeps its services running as systemd would.
set -euo pipefail
# shellcheck source=/dev/null
source /etc/node.env

hostname "${NODE_NAME:?}"
until ip link set eth0 up 2>/dev/null; do sleep 0.05; done
ip link set lo up
ip address add "${NODE_ADDRESS:?}/16" dev eth0
ip route add default via "${ROUTER:?}"
echo 1 >/proc/sys/net/ipv4/ip_forward

# A service stays down while /run/NAME.stopped exists.
service() {
  local name=$1
  shift
  while true; do
    if [ ! -e "/run/$name.stopped" ]; then
      "$@" >>"/var/log/services/$name.log" 2>&1 &
      echo $! >"/run/$name.pid"
      wait $! || true
    fi
    sleep 0.5
  done &
}

export GOGC=200
service containerd containerd
until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done
mapfile -t flags </etc/kubernetes/kubelet.flags
service kubelet kubelet "${flags[@]}"
service kube-proxy kube-proxy --config=/etc/kubernetes/kube-proxy.json
service plugins python3 -B /opt/harness/plugins.py
wait
