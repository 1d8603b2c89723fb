# Every key is in docs/matrix.md of ray-buildkit. `ray-buildkit schema` prints a JSON Schema for your editor.
version: 1
registry: localhost:5000    # the prefix of every repository
architectures: [amd64, arm64]
base: debian:trixie-slim      # any Debian or Ubuntu image
scan: {fail_unfixed: false}   # a vulnerability that has no fix yet does not fail the scan

apps:
