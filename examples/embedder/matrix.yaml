# yaml-language-server: $schema=../../docs/matrix.schema.json
version: 1
registry: localhost:5000

apps:
  embedder:
    project: .
    ray: "2.61.0"
    python: "3.12"
    serve: serve.yaml
    models:
      /opt/models/minilm:
        huggingface: Xenova/all-MiniLM-L6-v2
        include: [tokenizer.json, onnx/model_quantized.onnx]
    deploy: [deploy]
    jobs:
      nightly:
        entrypoint: embed-batch data/articles.csv --output /tmp/vectors
        test: embed-batch data/articles.csv --output /tmp/vectors --limit 4
    test:
      env:
        API_KEY: not-a-real-key
      requests:
        - path: /embed/
          body: {key: not-a-real-key, texts: [hello]}
          status: 200
          contains: '"dimensions":384'
        - path: /embed/
          body: {key: wrong, texts: [hello]}
          status: 401
        - path: /rank/
          body:
            key: not-a-real-key
            query: a small pet
            texts: [The invoice is overdue, A kitten sleeps, Trains leave hourly]
          contains: '{"best":[{"text":"A kitten sleeps"'
