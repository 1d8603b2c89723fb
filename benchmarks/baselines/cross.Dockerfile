# An expert's way: uv installs for arm64 on the build platform. The image has no wget, so KubeRay cannot probe it.
ARG BASE
FROM --platform=$BUILDPLATFORM ${BASE} AS packages
COPY requirements.txt /tmp/
ARG BUILDARCH
RUN --mount=type=secret,id=ca --mount=type=secret,id=env --mount=source=online.sh,target=/run/online.sh \
    --mount=source=uv-$BUILDARCH,target=/run/uv sh /run/online.sh /run/uv/bin/uv pip install --quiet --no-cache \
    --python /opt/ray/bin/python --python-platform aarch64-manylinux_2_36 --prefix /out --no-deps --compile-bytecode \
    -r /tmp/requirements.txt

FROM ${BASE}
COPY --link --from=packages /out /opt/ray
USER 1000:100
