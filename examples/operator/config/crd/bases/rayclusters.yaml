# As much of a RayCluster as this controller needs: the names, with any fields kept.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rayclusters.ray.io
spec:
  group: ray.io
  scope: Namespaced
  names: {kind: RayCluster, plural: rayclusters, singular: raycluster}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
