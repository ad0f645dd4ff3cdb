# A second model for the service of iris.yaml, with a fifth of the traffic.
#
#   salver up examples/iris.yaml
#   salver up examples/canary.yaml
#   salver rollout status iris
#   salver rollout promote iris
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: iris
  annotations:
    salver.dev/canary-header: x-canary
    salver.dev/sample-request: '{"instances": [[6.8, 2.8, 4.8, 1.4], [5.1, 3.5, 1.4, 0.2]]}'
spec:
  predictor:
    canaryTrafficPercent: 20
    model:
      modelFormat:
        name: sklearn
      storageUri: ./models/iris-svm
