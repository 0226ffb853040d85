# The user, folders and variables that the build job expects of BuildKit's rootless image.
# That image's newuidmap needs no SYS_ADMIN. Debian's does, unless it has a file capability in place of setuid.
# hadolint ignore=DL3006
FROM localhost/debian
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libcap2-bin rootlesskit runc uidmap \
    && rm -rf /var/lib/apt/lists/* \
    && chmod u-s /usr/bin/newuidmap /usr/bin/newgidmap \
    && setcap cap_setuid=ep /usr/bin/newuidmap cap_setgid=ep /usr/bin/newgidmap \
    && useradd --uid 1000 user \
    && mkdir -p /run/user/1000 /home/user/.local/tmp /home/user/.local/share/buildkit \
    && chown -R user /run/user/1000 /home/user
COPY --chmod=755 bin/ /usr/bin/
COPY buildkitd.toml /home/user/.config/buildkit/
USER 1000:1000
ENV HOME=/home/user USER=user XDG_RUNTIME_DIR=/run/user/1000 TMPDIR=/home/user/.local/tmp
