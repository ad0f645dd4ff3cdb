# A second model for the service of iris.yaml. It is promoted step by step, if it does as well as the first.
#
#   salver up examples/iris.yaml
#   salver up examples/automatic-rollout.yaml
#
# A step needs requests. Keep some coming, with the URL that `up` prints:
#
#   while sleep 0.05; do curl -s -d '{"instances": [[6.8, 2.8, 4.8, 1.4]]}' URL/v1/models/iris:predict; done
#
#   salver rollout status iris --wait 300
#   salver kubectl events --for inferenceservice/iris
#   salver rollout undo iris
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: iris
  annotations:
    # An agent in each pod counts the requests, so no Prometheus is needed.
    salver.dev/metrics: "true"
    salver.dev/rollout-steps: "25,50"
    salver.dev/rollout-interval: 10s
    salver.dev/rollout-min-requests: "20"
    salver.dev/sample-request: '{"instances": [[6.8, 2.8, 4.8, 1.4], [5.1, 3.5, 1.4, 0.2]]}'
spec:
  predictor:
    model:
      modelFormat:
        name: sklearn
      storageUri: ./models/iris-svm
