#!/usr/bin/env bash
# Previews STACK, and writes report.md even if the preview fails. Arguments go to `pulumi preview`.
# If BASE is set and the stack has a trace, the report compares its waits with that commit's.
set -euo pipefail

status=0
pack=$(gpufleet policy-pack)
pulumi preview --stack "$STACK" --non-interactive --json --show-sames --policy-pack "$pack" "$@" >preview.json || status=$?
gpufleet report preview.json ${BASE:+--against "$BASE"} --markdown >report.md || status=$?
cat report.md >>"$GITHUB_STEP_SUMMARY"
exit "$status"
