version: 1
registry: localhost:5000

apps:
  greeter:
    project: .
    ray: "2.61.0"
    python: "3.12"
    serve: greeter.api:app
