registry: localhost:5000
ray: {versions: 2.61.0, python: 3.12, extras: [default, serve], files: {app: /home/ray/app}}
operator: {version: v0.1.0, source: operator}
