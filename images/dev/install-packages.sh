#!/usr/bin/env bash
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive

packages=(
  build-essential ca-certificates ccache cmake curl gdb git htop jq less mold nano neovim ninja-build openssh-client
  openssh-server pkg-config procps rclone ripgrep rsync strace sudo tmux unzip vim wget zsh zstd
)
# A second Python would hide the one that has PyTorch.
if [[ $(command -v python3) =~ ^((/usr)?/bin/python3)?$ ]]; then
  packages+=(python-is-python3 python3-dev python3-pip python3-venv)
fi

apt-get -o Acquire::Retries=5 update
apt-get -o Acquire::Retries=5 install --yes --no-install-recommends "${packages[@]}"
rm -rf /var/lib/apt/lists/*

# The package makes host keys, which every pod would share. The agent makes one for each pod.
rm -f /etc/ssh/ssh_host_*
