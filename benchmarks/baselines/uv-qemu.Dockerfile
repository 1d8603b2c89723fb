# The usual way: apt-get and uv on the target platform, so under QEMU.
ARG BASE
FROM ${BASE}
RUN --mount=type=secret,id=ca --mount=type=secret,id=env --mount=source=online.sh,target=/run/online.sh \
    sh /run/online.sh sh -c 'apt-get -qq update && apt-get -qq install --no-install-recommends wget ca-certificates' \
    && rm -rf /var/lib/apt/lists/*
COPY requirements.txt /tmp/
ARG TARGETARCH
RUN --mount=type=secret,id=ca --mount=type=secret,id=env --mount=source=online.sh,target=/run/online.sh \
    --mount=source=uv-$TARGETARCH,target=/run/uv sh /run/online.sh /run/uv/bin/uv pip install --quiet --no-cache \
    --python /opt/ray/bin/python --no-deps --compile-bytecode -r /tmp/requirements.txt
USER 1000:100
