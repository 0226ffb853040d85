# The image that dev pods run. CUDA, cuDNN and PyTorch come from the base, which the AMI already holds, so a node
# pulls only these layers. Any Ubuntu or Debian base with ccache 4.7 and Python 3.11 or later will do.
ARG BASE_IMAGE
# hadolint ignore=DL3006
FROM ${BASE_IMAGE}

COPY install-packages.sh /tmp/
RUN bash /tmp/install-packages.sh && rm /tmp/install-packages.sh

COPY install-efa.sh /tmp/
RUN bash /tmp/install-efa.sh && rm /tmp/install-efa.sh

# Install into the Python that has PyTorch, so that notebook kernels and the client's SDK can import it.
COPY requirements.txt build-requirements.txt /tmp/
RUN python3 -m pip install --no-cache-dir --break-system-packages -r /tmp/requirements.txt -r /tmp/build-requirements.txt \
    && rm /tmp/*requirements.txt

# The AWS CLI has an environment of its own, since it holds back libraries that users' packages also need.
COPY aws-requirements.txt /tmp/
RUN python3 -m venv --without-pip /opt/awscli \
    && python3 -m pip --python /opt/awscli/bin/python install --no-cache-dir -r /tmp/aws-requirements.txt \
    && ln -sf /opt/awscli/bin/aws /usr/local/bin/aws && rm /tmp/aws-requirements.txt

COPY link-cudnn.sh nccl_bench.py /tmp/
RUN bash /tmp/link-cudnn.sh && install -m 755 /tmp/nccl_bench.py /usr/local/bin/nccl-bench \
    && rm /tmp/link-cudnn.sh /tmp/nccl_bench.py

# The agent passes these variables to every SSH session, along with the base's and the pod's.
ENV LANG=C.UTF-8 \
    PATH=/home/dev/.local/bin:/usr/lib/ccache:/usr/local/cuda/bin:/opt/amazon/efa/bin:/opt/amazon/openmpi/bin:${PATH} \
    CUDA_HOME=/usr/local/cuda \
    PIP_BREAK_SYSTEM_PACKAGES=1

# CUDA bases ask for every GPU, and the NVIDIA runtime then fails on a node that has none. The device plugin gives a
# pod those that it requested.
ENV NVIDIA_VISIBLE_DEVICES=void

# ccache's own folders stay on the node, since its statistics files cannot handle many writers on NFS.
ENV CCACHE_DIR=/var/cache/ccache \
    CCACHE_TEMPDIR=/var/cache/ccache/tmp \
    CCACHE_MAXSIZE=20G \
    CCACHE_REMOTE_STORAGE="file:/ccache_shared|umask=002|update-mtime=true" \
    CCACHE_BASEDIR=/home/dev \
    CCACHE_COMPILERCHECK=content \
    CMAKE_CUDA_COMPILER_LAUNCHER=ccache

# rclone's remote `aws:` is S3 with the pod's role, which may not create buckets. s5cmd cannot use Pod Identity.
ENV RCLONE_CONFIG_AWS_TYPE=s3 \
    RCLONE_CONFIG_AWS_PROVIDER=AWS \
    RCLONE_CONFIG_AWS_ENV_AUTH=true \
    RCLONE_CONFIG_AWS_NO_CHECK_BUCKET=true

COPY create-login.sh /tmp/
COPY zshrc.zsh /etc/skel/.zshrc
RUN bash /tmp/create-login.sh && rm /tmp/create-login.sh

WORKDIR /workspace
CMD ["/bin/zsh"]
