# What a team would write by hand: uv installs the whole lock in one step, on our Ray image.
ARG BASE
FROM ${BASE}
USER root
RUN --mount=target=/context --mount=type=secret,id=ca --mount=type=secret,id=env \
    sh /context/online.sh /context/uv/bin/uv pip install --quiet --no-cache --no-deps --compile-bytecode \
    --python /opt/ray/bin/python -r /context/requirements.txt
USER 1000:100
