apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- deep-learning.yaml
- gguf.yaml
- language-models.yaml
- mlflow.yaml
- model-server.yaml
- multi-node.yaml
- predictive.yaml
- storage-container.yaml
configurations:
- image-fields.yml
