# A model that gets a pod for every five requests a second, up to two.
#
#   salver up examples/autoscaling.yaml
#   curl -s --rate 25/s 'http://localhost:8080/serving/default/elastic/v1/models/elastic:predict?[1-200]' \
#     -H 'Content-Type: application/json' -d '{"instances": [[6.8, 2.8, 4.8, 1.4]]}' > /dev/null
#   salver kubectl events --for inferenceservice/elastic
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: elastic
  annotations:
    salver.dev/autoscaler: requests
    salver.dev/sample-request: '{"instances": [[6.8, 2.8, 4.8, 1.4], [5.1, 3.5, 1.4, 0.2]]}'
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 2
    scaleMetric: rps
    scaleTarget: 5 # Far less than this model can take, so that curl is load enough.
    model:
      modelFormat:
        name: sklearn
      storageUri: ./models/iris
