# yaml-language-server: $schema=matrix.schema.json
version: 1
registry: localhost:5000    # the prefix of every repository
architectures: [amd64, arm64]
base: debian:trixie-slim      # any Debian or Ubuntu image

apps:
  "NAME":
    project: .                # pyproject.toml, and uv.lock if there is one
    # serve: module:app       # a Serve application, for the smoke test to deploy and call
