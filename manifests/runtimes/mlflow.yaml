# Takes only what no other runtime does, so adding it to a cluster moves no model. MLServer keeps `protocolVersion: v2`.
apiVersion: serving.kserve.io/v1alpha1
kind: ClusterServingRuntime
metadata:
  name: salver-mlflowserver
  annotations: {serving.kserve.io/server-type: mlflowserver, salver.dev/fallback: "true"}
spec:
  supportedModelFormats:
  - {name: mlflow, version: "1", autoSelect: false}
  - {name: mlflow, version: "2", autoSelect: false}
  - {name: mlflow, version: "3", autoSelect: false}
  protocolVersions: [v1, v2]
  annotations: {prometheus.kserve.io/path: /metrics, prometheus.kserve.io/port: "8080"}
  containers:
  - name: kserve-container
    image: salver/model-server:0.1.0
    args:
    - --model_name={{.Name}}
    - --model_dir=/mnt/models
    - --http_port=8080
    resources:
      requests: {cpu: "1", memory: 2Gi}
      limits: {cpu: "1", memory: 2Gi}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      runAsNonRoot: true
      seccompProfile: {type: RuntimeDefault}
