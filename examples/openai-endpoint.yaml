# One OpenAI base URL for two models, of which one sleeps while nobody calls it. See docs/tasks/one-openai-endpoint.md.
#
#   salver up examples/openai-endpoint.yaml
#   curl localhost:8080/serving/default/models/v1/models
apiVersion: serving.kserve.io/v1alpha1
kind: InferenceGraph
metadata:
  name: models
  annotations:
    salver.dev/protocol: openai
spec:
  nodes:
    root:
      routerType: Switch
      steps:
      - serviceName: small
      - {name: best, serviceName: large}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: small
spec:
  predictor:
    model:
      modelFormat:
        name: gguf
      storageUri: hf://HuggingFaceTB/SmolLM2-360M-Instruct-GGUF/smollm2-360m-instruct-q8_0.gguf
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: large
  annotations:
    salver.dev/idle-timeout: 1m
spec:
  predictor:
    minReplicas: 0
    model:
      modelFormat:
        name: gguf
      storageUri: hf://HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF/smollm2-1.7b-instruct-q4_k_m.gguf
      resources:
        requests: {cpu: "1", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi}
