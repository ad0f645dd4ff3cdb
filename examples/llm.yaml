# A small language model from Hugging Face, behind the OpenAI chat API.
# docs/tasks/serve-a-language-model.md shows how to call it.
#
#   salver up examples/llm.yaml
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: chat
  annotations:
    salver.dev/sample-request: >-
      {"model": "chat", "stream": true, "max_tokens": 40,
      "messages": [{"role": "user", "content": "What is the capital of France?"}]}
spec:
  predictor:
    model:
      modelFormat:
        name: huggingface
      storageUri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
      # Most CPUs have no instructions for the 16-bit floats that the model is stored in.
      args: [--dtype=float32]
      resources:
        requests: {cpu: "2", memory: 3Gi}
        limits: {cpu: "2", memory: 3Gi}
