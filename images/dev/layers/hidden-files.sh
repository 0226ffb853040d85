#!/usr/bin/env bash
# Prints the checksum and path of each file that a pod's volumes will hide, apart from caches.
set -euo pipefail
mkdir -p /workspace
find /workspace /home/dev \( -name .cache -o -name .npm \) -prune -o -type f -exec md5sum {} + -o -type l -printf 'link  %p\n' |
  LC_ALL=C sort
