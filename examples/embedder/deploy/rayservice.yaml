apiVersion: ray.io/v1
kind: RayService
metadata:
  name: embedder
spec:
  serveConfigV2: |
    applications:
      - name: embed
        route_prefix: /embed
        import_path: embedder.embed:build
        args:
          model: /opt/models/minilm
        deployments:
          - name: Embedder
            autoscaling_config: {min_replicas: 1, max_replicas: 4}
            ray_actor_options: {num_cpus: 0.5}

      - name: rank
        route_prefix: /rank
        import_path: embedder.rank:app
        deployments:
          - name: Ranker
            user_config: {results: 2}
            ray_actor_options: {num_cpus: 0.1}
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          nodeSelector: {pool: inference}
          containers:
            - name: ray-head
              image: embedder
              env: &env
                - name: API_KEY
                  valueFrom:
                    secretKeyRef: {name: embedder, key: api-key}
              resources:
                limits: {cpu: "2", memory: 4Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 3
        rayStartParams: {}
        template:
          spec:
            nodeSelector: {pool: inference}
            containers:
              - name: ray-worker
                image: embedder
                env: *env
                resources:
                  limits: {cpu: "1", memory: 2Gi}
