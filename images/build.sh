#!/usr/bin/env bash
# Runs in CodeBuild: builds the current folder on BASE_IMAGE, then each of layers/, and pushes it to ECR as IMAGE.
# DOCKER_HUB_PARAMETER may name an SSM parameter that holds a Docker Hub login, as username:token.
set -euo pipefail
: "${IMAGE:?must be <registry>/<repository>:<tag>}" "${BASE_IMAGE:?must name the image to build on}"

fail() {
  echo "$1" >&2
  exit 1
}

retry() {
  local pause
  for pause in 10 20 40 80 160; do
    "$@" && return
    echo "'$*' failed; trying again in $pause s" >&2
    sleep "$pause"
  done
  "$@"
}

# A registry's host is <account>.dkr.ecr.<region>.amazonaws.com.
log_in() {
  aws ecr get-login-password --region "$(cut -d. -f4 <<<"$1")" | docker login --username AWS --password-stdin "$1"
}

log_in_to_docker_hub() {
  local login
  login=$(aws ssm get-parameter --name "$DOCKER_HUB_PARAMETER" --with-decryption --query Parameter.Value --output text)
  docker login --username "${login%%:*}" --password-stdin <<<"${login#*:}" ||
    fail "Could not log in to Docker Hub. Check dockerHub.username, and that dockerHub.token has not expired."
}

# Docker Hub throttles anonymous pulls by address. ECR Public mirrors its official images.
pull_base() {
  docker pull --quiet "$BASE_IMAGE" && return
  [[ $BASE_IMAGE != *[/@]* ]] || return 1
  local mirror=public.ecr.aws/docker/library/$BASE_IMAGE
  docker pull --quiet "$mirror" && docker tag "$mirror" "$BASE_IMAGE"
}

log_in "${IMAGE%%/*}"
if [[ ${BASE_IMAGE%%/*} == *.dkr.ecr.* ]]; then
  log_in "${BASE_IMAGE%%/*}"
fi
if [[ ${DOCKER_HUB_PARAMETER:-} ]]; then
  log_in_to_docker_hub
fi
retry pull_base ||
  fail "Could not pull $BASE_IMAGE. For 'toomanyrequests', set dockerHub. If the VPC blocks it, set buildInVpc: false."

# An attestation would turn the tag into an index of manifests, whose children lifecycle rules see as untagged.
export DOCKER_BUILDKIT=1 BUILDX_NO_DEFAULT_ATTESTATIONS=1
docker build --progress plain --build-arg "BASE_IMAGE=$BASE_IMAGE" --tag "$IMAGE" .
for layer in layers/*/Dockerfile; do
  [[ -f $layer ]] || continue
  docker tag "$IMAGE" localhost/gpufleet-dev
  docker build --progress plain --build-arg BASE_IMAGE=localhost/gpufleet-dev --tag "$IMAGE" "$(dirname "$layer")" ||
    fail "The dev image was built, but a layer of the stack's devImage was not. The cause is above."
done
retry docker push --quiet "$IMAGE"
