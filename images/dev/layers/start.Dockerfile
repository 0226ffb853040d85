# Installs the packages of a stack's `devImage`, and prepares for its Dockerfile.
ARG BASE_IMAGE
# hadolint ignore=DL3006
FROM ${BASE_IMAGE}

COPY install.sh hidden-files.sh apt.txt pip.txt /var/lib/gpufleet-layers/
RUN bash /var/lib/gpufleet-layers/install.sh \
    && bash /var/lib/gpufleet-layers/hidden-files.sh >/var/lib/gpufleet-layers/hidden-files.txt

# Where `COPY . .` goes. A pod's volume would hide /workspace.
WORKDIR /opt/team
