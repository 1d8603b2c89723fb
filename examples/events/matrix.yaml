# yaml-language-server: $schema=../../docs/matrix.schema.json
version: 1
registry: localhost:5000

apps:
  events:
    project: .
    ray: "2.61.0"
    python: "3.12"
    ignore: [tests/]
    run:
      - name: stubs
        command: mkdir -p src && python -m grpc_tools.protoc -I proto --python_out=src proto/events/event.proto
        inputs: [proto]
        pip: [grpcio-tools]
    checks:
      - {name: suite, command: pytest -q, groups: [dev]}
    jobs:
      total: {entrypoint: python -m events.total}
