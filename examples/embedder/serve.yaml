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
