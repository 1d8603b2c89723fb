# yaml-language-server: $schema=docs/matrix.schema.json
version: 1
registry: localhost:5000
architectures: [amd64, arm64]
base: debian:trixie-slim

ray:
  versions: ["2.61.0", "2.58.2"]
  python: ["3.11", "3.12"]
  default_python: "3.12"
  extras: [default, serve]
  size_budget_mb: 220

operator:
  repository: example-operator
  version: v0.1.0
  source: examples/operator
