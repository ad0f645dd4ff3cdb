# A model that has no pods while nobody calls it. The first request starts one, and waits for it.
#
#   salver up examples/scale-to-zero.yaml
#   salver kubectl get deployment sleepy-predictor --watch
#   salver predict sleepy
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: sleepy
  annotations:
    salver.dev/idle-timeout: 5s # Short, so that you can watch it. The default is 5m.
    salver.dev/sample-request: '{"instances": [[6.8, 2.8, 4.8, 1.4], [5.1, 3.5, 1.4, 0.2]]}'
spec:
  predictor:
    minReplicas: 0
    maxReplicas: 3
    model:
      modelFormat:
        name: sklearn
      storageUri: ./models/iris
