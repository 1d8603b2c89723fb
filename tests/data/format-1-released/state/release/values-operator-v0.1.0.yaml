# For KubeRay's kuberay-operator chart.
image:
  repository: "localhost:5000/fix1/operator"
  tag: "v0.1.0@sha256:6b80de7ab38181604eec2725596a8b6c9565d2553a38a77c55a89745b23ac744"
