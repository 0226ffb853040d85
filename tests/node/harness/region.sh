#!/usr/bin/env bash
# Holds a region's namespaces until its standard input closes, which also happens when the tests crash. The kernel
# then ends every process, mount and network device in them, and this script removes what is left.
set -euo pipefail

if [ "$1" != --inside ]; then
  trap '' INT TERM HUP
  unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" --inside "$@" || true
  exec bash "${0%/*}/clean-up.sh" "$1"
fi

folder=$2 root=$3 cache=$4 address=$5
ip link set lo up
ip link add vpc address 02:00:00:00:00:01 type bridge
ip address add "$address/16" dev vpc
ip link set vpc up
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 0 | tee /proc/sys/net/ipv4/conf/{all,vpc}/send_redirects >/dev/null

# The root of the programs that serve the whole region.
mkdir "$folder/tools"
mount -t tmpfs tools "$folder/tools"
mkdir "$folder/tools/"{upper,work,root}
tools=$folder/tools/root
mount -t overlay tools -o "lowerdir=$root,upperdir=$folder/tools/upper,workdir=$folder/tools/work" "$tools"
for path in /dev /proc "$cache" "$folder"; do
  mount --mkdir --bind "$path" "$tools$path"
done

echo ready
# As the first process, the shell also reaps orphans.
cat >/dev/null
