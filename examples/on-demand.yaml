# Models that are loaded when a request needs them, on whichever of two pods is their home.
#
#   salver up examples/on-demand.yaml
#   salver predict acme
#   salver top customers
#   salver why acme
#
# In a cluster, give each model an s3://, gs:// or https:// URI in place of its local path.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: customers
  annotations:
    salver.dev/model-loading: on-demand
spec:
  predictor:
    minReplicas: 2
    model:
      modelFormat:
        name: sklearn
      resources:
        requests: {cpu: 100m, memory: 512Mi}
        limits: {memory: 512Mi} # The models may add up to any amount. These declare 640Mi.
---
apiVersion: serving.kserve.io/v1alpha1
kind: TrainedModel
metadata:
  name: acme
  annotations:
    salver.dev/min-copies: "1" # Never unloaded.
    salver.dev/sample-request: '{"instances": [[6.8, 2.8, 4.8, 1.4]]}'
spec:
  inferenceService: customers
  model: {framework: sklearn, storageUri: ./models/iris, memory: 128Mi}
---
apiVersion: serving.kserve.io/v1alpha1
kind: TrainedModel
metadata:
  name: globex
  annotations:
    salver.dev/sample-request: '{"instances": [[6.8, 2.8, 4.8, 1.4]]}'
spec:
  inferenceService: customers
  model: {framework: sklearn, storageUri: ./models/iris-svm, memory: 128Mi}
---
apiVersion: serving.kserve.io/v1alpha1
kind: TrainedModel
metadata:
  name: initech
  annotations:
    salver.dev/sample-request: '{"instances": [[6.8, 2.8, 4.8, 1.4]]}'
spec:
  inferenceService: customers
  model: {framework: sklearn, storageUri: ./models/iris, memory: 128Mi}
---
apiVersion: serving.kserve.io/v1alpha1
kind: TrainedModel
metadata:
  name: umbrella
  annotations:
    salver.dev/sample-request: '{"instances": [[6.8, 2.8, 4.8, 1.4]]}'
spec:
  inferenceService: customers
  model: {framework: sklearn, storageUri: ./models/iris-svm, memory: 128Mi}
---
apiVersion: serving.kserve.io/v1alpha1
kind: TrainedModel
metadata:
  name: wayne
  annotations:
    salver.dev/sample-request: '{"instances": [[6.8, 2.8, 4.8, 1.4]]}'
spec:
  inferenceService: customers
  model: {framework: sklearn, storageUri: ./models/iris, memory: 128Mi}
