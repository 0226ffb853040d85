#!/usr/bin/env bash
# Copies the agent, Python and sshd, with every library and the loader, so that they run from BUNDLE in any image.
set -euo pipefail
context=$1 bundle=$2
stdlib=$(/usr/bin/python3 -I -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
own_stdlib=$bundle/lib/${stdlib##*/}
loader=$(patchelf --print-interpreter /usr/sbin/sshd)

install -d "$bundle"/{bin,lib,libexec}
# sh starts Python, and is the login shell of last resort.
install /usr/sbin/sshd /usr/bin/ssh-keygen /bin/sh "$bundle/bin"
find /usr/lib/openssh -name 'sshd-*' -type f -exec install {} "$bundle/libexec" \;
# With this, the agent gives the login a way to root in an image that has no sudo.
install /usr/bin/setpriv "$bundle/libexec"
programs=("$bundle"/bin/*)
mapfile -t -O "${#programs[@]}" programs < <(find "$bundle/libexec" -type f)
install /usr/bin/python3 "$bundle/libexec/interpreter"

# Every pod copies the bundle before it starts, so unused modules are removed.
cp -RL "$stdlib" "$own_stdlib"
rm -rf "$own_stdlib"/{config-*,curses,dbm,lib2to3,pydoc_data,sqlite3,test,unittest,xml,xmlrpc}
rm -f "$own_stdlib"/lib-dynload/{_codecs_*,_curses*,_dbm*,_sqlite3*,_test*,_xx*,nis*,readline*,xx*}
find "$own_stdlib" -name __pycache__ -prune -exec rm -r {} +

# glibc loads these libraries with dlopen, so ldd does not list them.
libc=$(ldd /usr/sbin/sshd | awk '$1 == "libc.so.6" {print $3}')
loaded=("${libc%/*}/libnss_compat.so.2" "${libc%/*}/libgcc_s.so.1")
ldd /usr/bin/python3 "$own_stdlib"/lib-dynload/*.so "${programs[@]}" "${loaded[@]}" |
  awk '$2 == "=>" && $1 !~ /^\// {print $3}' | sort -u | xargs install --target-directory "$bundle/lib" "${loaded[@]}"
install "$loader" "$bundle/lib/ld.so"

# RPATH, unlike RUNPATH, also applies to the libraries' dependencies and overrides the image's LD_LIBRARY_PATH.
for program in "${programs[@]}"; do
  patchelf --set-interpreter "$bundle/lib/ld.so" "$program"
  patchelf --force-rpath --set-rpath "$bundle/lib" "$program"
done
# A library with a RUNPATH of its own would ignore the program's.
for library in "$bundle"/lib/lib*.so*; do
  [[ -z $(patchelf --print-rpath "$library") ]] || patchelf --remove-rpath "$library"
done

cp -R "$context/app" "$bundle/app"
install "$context/interpreter.sh" "$bundle/bin/interpreter"
install "$bundle/app/gpufleet/images/agent/launcher.py" "$bundle/bin/agent"
chmod -R u=rwX,go=rX "$bundle"

# The volume is read-only and copying changes file times, so without this each login would compile Python anew.
"$bundle/bin/interpreter" -IS -m compileall -q -f --invalidation-mode unchecked-hash "$own_stdlib" "$bundle/app"
"$bundle/bin/sshd" -V
