# For KubeRay's ray-cluster chart.
image:
  repository: "localhost:5000/fix1/ray"
  tag: "2.61.0-py312-cpu@sha256:61c984452471c1ec337c789300da868a07a19f91df99fe7c02b6e333bc4e9611"
