# The Pods take API_KEY from the Secret `embedder`, which is not kept in git. Create it once, and then deploy:
#
#   kubectl create secret generic embedder --from-literal=api-key="$(openssl rand -hex 16)"
#   kubectl label node NODE pool=inference
#   kubectl apply --kustomize deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rayservice.yaml
  - rayjob.yaml
images:
  # `ray-buildkit pin` writes newTag and digest here.
  - name: embedder
    newName: localhost:5000/embedder
