#!/usr/bin/env bash
set -euo pipefail
state=/var/lib/gpufleet-layers

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

if [[ $(id -u dev) != 1081 ]]; then
  fail "The Dockerfile of devImage removed the user dev or changed its uid, which must stay 1081."
fi
lost=$(bash $state/hidden-files.sh | LC_ALL=C comm -13 $state/hidden-files.txt - | sed -n '1,10s/^[^ ]*//p')
if [[ $lost ]]; then
  fail "The Dockerfile of devImage wrote to /workspace or /home/dev, which a pod's volumes hide:" "$lost" \
    "Install as root under /opt or /usr/local, and put dotfiles for new homes in /etc/skel."
fi
# A compiler that ran as root has left folders that the user's ccache could not write.
find /var/cache/ccache -mindepth 1 -delete
rm -r $state
