#!/opt/gpufleet/bin/sh
# shellcheck shell=sh
# Installed as sudo in an image that has none.
exec /opt/gpufleet/bin/agent sudo "$@"
