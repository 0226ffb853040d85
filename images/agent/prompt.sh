# shellcheck shell=sh
# Sourced by the system startup files of sh, bash and zsh. Shows the banner once per login, and notices at the prompt.
case $- in *i*) ;; *) return 0 ;; esac

gpufleet_print_new_notices() {
  gpufleet_before=${gpufleet_shown-} gpufleet_shown=''
  [ ! -s /var/lib/gpufleet/notice ] || while IFS= read -r gpufleet_line; do
    case $gpufleet_before in *"$gpufleet_line"*) ;; *) printf '\033[1;33m%s\033[0m\n' "$gpufleet_line" ;; esac
    gpufleet_shown="$gpufleet_shown $gpufleet_line"
  done </var/lib/gpufleet/notice
}

gpufleet_notice() {
  set -- "$?"
  # Dotfiles from an earlier backend may set an old reservation id, which a bare `gpu-dev cancel` would act on.
  [ -z "${gpufleet_reservation-}" ] || export GPU_DEV_RESERVATION_ID="$gpufleet_reservation"
  gpufleet_reservation=''
  gpufleet_print_new_notices
  return "$1"
}

if [ -z "${gpufleet_hooked-}" ]; then
  gpufleet_hooked=1 gpufleet_reservation=${GPUFLEET_RESERVATION_ID-}
  if [ -n "${ZSH_VERSION-}" ]; then
    eval 'precmd_functions+=(gpufleet_notice)'
  elif [ -n "${BASH_VERSION-}" ]; then
    PROMPT_COMMAND="gpufleet_notice${PROMPT_COMMAND:+; $PROMPT_COMMAND}"
    # If exported, it would name a function that is undefined in shells that skip this file.
    eval 'export -n PROMPT_COMMAND'
  fi
  if [ -n "${SSH_TTY-}" ] && [ -z "${GPUFLEET_GREETED-}" ] && [ ! -e "$HOME/.hushlogin" ]; then
    export GPUFLEET_GREETED=1
    /opt/gpufleet/bin/agent banner
    gpufleet_print_new_notices >/dev/null
  fi
fi
