#!/usr/bin/env bash
# Installs the packages in apt.txt and pip.txt beside this file. Each line is one argument, and never an option.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive CCACHE_DISABLE=1
mapfile -t apt <"$(dirname "$0")/apt.txt"
mapfile -t pip <"$(dirname "$0")/pip.txt"

fail() {
  echo "Could not install $1 on $(uname -m). Every architecture of the fleet gets the same list." >&2
  exit 1
}

if ((${#apt[@]})); then
  apt-get -o Acquire::Retries=5 update
  # Without Pattern-Only, a misspelt name with a . or + in it is a regular expression, and installs whatever matches.
  apt-get -o Acquire::Retries=5 -o APT::Cmd::Pattern-Only=true install --yes --no-install-recommends -- "${apt[@]}" ||
    fail devImage.apt
  rm -rf /var/lib/apt/lists/*
fi
if ((${#pip[@]})); then
  python3 -m pip install --no-cache-dir -- "${pip[@]}" || fail devImage.pip
fi
