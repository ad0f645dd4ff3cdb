# A quantised language model on llama.cpp's server, for chat and embeddings.
# docs/tasks/serve-a-language-model.md shows how to call it.
#
#   salver up examples/gguf.yaml
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: smol
  annotations:
    salver.dev/sample-request: >-
      {"model": "smol", "max_tokens": 40,
      "messages": [{"role": "user", "content": "What is the capital of France?"}]}
spec:
  predictor:
    model:
      modelFormat:
        name: gguf
      # One file of the repository. A file on your disk works too: ./model.gguf
      storageUri: hf://HuggingFaceTB/SmolLM2-360M-Instruct-GGUF/smollm2-360m-instruct-q8_0.gguf
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
