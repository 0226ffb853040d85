# shellcheck shell=bash
# Sourced by a .zshrc in place of oh-my-zsh, in a home that lacks it: the image's settings, and what prompts use of it.
# shellcheck source=/dev/null
[ ! -r /etc/skel/.zshrc ] || grep -q oh-my-zsh /etc/skel/.zshrc || . /etc/skel/.zshrc
autoload -Uz colors && colors
setopt prompt_subst
git_prompt_info() { :; }
