name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      # The tests start engines of their own, which takes root on Debian.
      - name: Lint and test
        run: >-
          docker run --rm --privileged --cgroupns private --env CI --volume "$PWD:/source" --volume /root/.cache
          --workdir /source debian:12 bash .ci/run
