# Every key is in docs/matrix.md of ray-buildkit. `ray-buildkit schema` prints a JSON Schema for your editor.
version: 1
registry: localhost:5000    # the prefix of every repository
architectures: [amd64, arm64]
base: debian:trixie-slim      # any Debian or Ubuntu image
scan: {fail_unfixed: false}   # a vulnerability that has no fix yet does not fail the scan

ray:                          # one image for each version and Python
  versions: ["2.61.0"]
  python: ["3.12"]
  extras: [default]           # add serve, data, train, ...
  pip: []                     # further requirements, like "pandas>=2.2"

# operator:                   # any Go controller, from a folder or a git URL
#   version: v1.7.0
#   source: https://github.com/ray-project/kuberay.git#v1.7.0:ray-operator
