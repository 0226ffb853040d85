ARG BASE_IMAGE

# The agent is one native program, so only this stage needs npm.
# hadolint ignore=DL3006
FROM ${BASE_IMAGE} AS download
# hadolint ignore=DL3008,DL3009
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends npm
RUN npm install --global --prefix /download @anthropic-ai/claude-code@2.1.358 \
    && cp --dereference /download/bin/claude /claude

# hadolint ignore=DL3006
FROM ${BASE_IMAGE}
COPY --from=download /claude /usr/local/bin/claude
RUN claude --version

# Pods already have AWS_REGION and credentials. The models are those that bedrock-policy.json allows.
ENV CLAUDE_CODE_USE_BEDROCK=1 \
    ANTHROPIC_MODEL=us.anthropic.claude-sonnet-4-6 \
    ANTHROPIC_DEFAULT_SONNET_MODEL=us.anthropic.claude-sonnet-4-6 \
    ANTHROPIC_DEFAULT_OPUS_MODEL=us.anthropic.claude-opus-4-8 \
    ANTHROPIC_DEFAULT_HAIKU_MODEL=us.anthropic.claude-haiku-4-5-20251001-v1:0 \
    DISABLE_AUTOUPDATER=1
