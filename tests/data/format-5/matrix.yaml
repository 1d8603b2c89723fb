version: 1
architectures: [amd64]
ray: {versions: "2.61.0", python: "3.12", extras: [default, serve]}
apps:
  greeter: {project: ., ray: "2.61.0", python: "3.12", serve: "greeter.api:app"}
operator: {version: v0.1.0, source: operator}
