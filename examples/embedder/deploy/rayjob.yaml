apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: embedder-nightly
spec:
  entrypoint: embed-batch data/articles.csv --output /tmp/vectors
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          nodeSelector: {pool: inference}
          containers:
            - name: ray-head
              image: embedder
              resources:
                limits: {cpu: "2", memory: 4Gi}
