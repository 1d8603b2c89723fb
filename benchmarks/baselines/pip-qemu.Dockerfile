# The oldest way: apt-get and pip on the target platform, so under QEMU.
ARG BASE
FROM ${BASE}
RUN --mount=type=secret,id=ca --mount=type=secret,id=env --mount=source=online.sh,target=/run/online.sh \
    sh /run/online.sh sh -c 'apt-get -qq update && apt-get -qq install --no-install-recommends wget ca-certificates' \
    && rm -rf /var/lib/apt/lists/*
COPY requirements.txt /tmp/
RUN --mount=type=secret,id=ca --mount=type=secret,id=env --mount=source=online.sh,target=/run/online.sh \
    sh /run/online.sh /opt/ray/bin/python "$(echo /opt/ray/lib/python3.12/ensurepip/_bundled/pip-*.whl)/pip" install \
    --no-cache-dir --no-deps -r /tmp/requirements.txt
USER 1000:100
