version: 1
registry: localhost:5000
ray:
  versions: 2.61.0
  python: "3.12"
  extras: [default]
  pip: [torch]
  apt: [gcc]
