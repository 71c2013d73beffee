# Adds the plugin to a Debian or Ubuntu image that has NCCL; see docs/nccl-plugin.md.
ARG BASE
FROM ${BASE}
COPY . /tmp/meshccl
RUN cd /tmp/meshccl && rm -rf build && scripts/install-packages build && scripts/build \
    && cmake --install build --prefix /usr/local && ldconfig \
    && apt-get update && apt-get install -y --no-install-recommends ibverbs-providers \
    && rm -rf /tmp/meshccl /var/lib/apt/lists/*
ENV NCCL_NET_PLUGIN=meshccl NCCL_NET=meshccl
