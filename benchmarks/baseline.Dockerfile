# What users do today: apt-get and pip on the target platform, so under QEMU.
# The base has Python in place already, as python:3.12-slim has, and the packages are our own lock's.
ARG BASE
FROM ${BASE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends wget ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --gid 100 --create-home ray
COPY requirements-dependencies.txt requirements-ray.txt /tmp/
RUN --mount=type=secret,id=ca --mount=type=secret,id=env \
    . /run/secrets/env; if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi; \
    /opt/ray/bin/python "$(echo /opt/ray/lib/python3.12/ensurepip/_bundled/pip-*.whl)/pip" install \
    --no-cache-dir --no-deps -r /tmp/requirements-dependencies.txt -r /tmp/requirements-ray.txt
ENV PATH=/opt/ray/bin:$PATH
USER 1000:100
