#!/usr/bin/env bash
# The first process of a node. `disk` outlives a reboot, and has the files that node.py wrote.
set -euo pipefail
disk=$1 image=$2
shift 2
root=$disk/root

mount -t overlay root -o "lowerdir=$image,upperdir=$disk/upper,workdir=$disk/work" "$root"
# overlayfs does not stack, so containerd needs a file system under it.
mount --mkdir --bind "$disk/containerd" "$root/var/lib/containerd"
mount --mkdir --bind "$disk/kubelet" "$root/var/lib/kubelet"
while (($#)); do
  mount --mkdir --bind -o "$1" "$2" "$root$3"
  shift 3
done
mount -t tmpfs run "$root/run"

mount -t tmpfs -o mode=755 dev "$root/dev"
for device in null zero full random urandom tty fuse; do
  cp -a "/dev/$device" "$root/dev"
done
mount --mkdir -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
mount --mkdir -t tmpfs shm "$root/dev/shm"
ln -s pts/ptmx "$root/dev/ptmx"
ln -s null "$root/dev/kmsg"
ln -s /proc/self/fd "$root/dev/fd"

mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  mount -t cgroup2 cgroup "$root/sys/fs/cgroup"
  # A cgroup that passes controllers on to its children can hold no process.
  mkdir "$root/sys/fs/cgroup/init"
  echo $$ >"$root/sys/fs/cgroup/init/cgroup.procs"
else
  mount -t tmpfs cgroups "$root/sys/fs/cgroup"
  while IFS=: read -r _ controllers _; do
    [ -z "$controllers" ] ||
      mount --mkdir -t cgroup -o "$controllers" cgroup "$root/sys/fs/cgroup/${controllers#name=}"
  done </proc/self/cgroup
fi

# These sysctls are the whole machine's. The kubelet is shown the values that it wants, and can write none.
for group in vm kernel fs; do
  mount --bind -o ro "$root/proc/sys/$group" "$root/proc/sys/$group"
done
while read -r path; do
  mount --bind -o ro "$disk/shown/$path" "$root/$path"
done < <(cd "$disk/shown" && find proc -type f && echo sys/devices/system/node sys/kernel/mm/hugepages | tr ' ' '\n')

cd "$root"
pivot_root . mnt
export PATH=/usr/sbin:/usr/bin:/opt/kubernetes
hash -r
umount --lazy /mnt
mount --make-rshared /
exec bash /opt/harness/services.sh
