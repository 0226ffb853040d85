# Follows a team's layers, and checks and restores what pods rely on.
ARG BASE_IMAGE
# hadolint ignore=DL3006
FROM ${BASE_IMAGE}

# hadolint ignore=DL3002
USER 0:0
COPY finish.sh /var/lib/gpufleet-layers/
RUN ["bash", "/var/lib/gpufleet-layers/finish.sh"]
WORKDIR /workspace
