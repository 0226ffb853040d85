#!/usr/bin/env bash
# Removes the cgroups and the folder of a region whose processes have ended.
set -euo pipefail
folder=$1

while read -r cgroup; do
  for _ in {1..100}; do
    [ -d "$cgroup" ] || break
    find "$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.1
  done
done <"$folder/cgroups"
rm -rf --one-file-system "$folder"
