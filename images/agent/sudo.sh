#!/opt/gpufleet/bin/sh
# shellcheck shell=sh
# Installed as /usr/bin/sudo in an image that has none.
exec /opt/gpufleet/bin/agent sudo "$@"
