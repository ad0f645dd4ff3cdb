# The settings of a fresh install. Edits apply while the manager runs; docs/reference/flags.md lists every field.
apiVersion: v1
kind: ConfigMap
metadata:
  name: inferenceservice-config
  namespace: kserve
data:
  salver: |-
    {"routing": "auto", "istioGateway": "kserve/salver-gateway", "scaleToZero": true}
  deploy: |-
    {"defaultDeploymentMode": "Standard"}
  ingress: |-
    {
      "ingressDomain": "example.com",
      "domainTemplate": "{{ .Name }}-{{ .Namespace }}.{{ .IngressDomain }}",
      "urlScheme": "http",
      "enableGatewayApi": false,
      "kserveIngressGateway": "kserve/kserve-ingress-gateway",
      "ingressGateway": "knative-serving/knative-ingress-gateway",
      "localGateway": "knative-serving/knative-local-gateway",
      "localGatewayService": "knative-local-gateway.istio-system.svc.cluster.local"
    }
  inferenceService: |-
    {"resource": {"cpuRequest": "1", "cpuLimit": "1", "memoryRequest": "2Gi", "memoryLimit": "2Gi"}}
  security: |-
    {"autoMountServiceAccountToken": true}
  storageInitializer: |-
    {
      "image": "salver/storage-initializer:0.1.0",
      "cpuRequest": "100m", "cpuLimit": "1", "memoryRequest": "100Mi", "memoryLimit": "1Gi",
      "enableModelcar": true, "uidModelcar": 1010
    }
  credentials: |-
    {
      "storageSecretNameAnnotation": "serving.kserve.io/storageSecretName",
      "s3": {"s3AccessKeyIDName": "AWS_ACCESS_KEY_ID", "s3SecretAccessKeyName": "AWS_SECRET_ACCESS_KEY"}
    }
  agent: |-
    {
      "image": "salver/agent:0.1.0",
      "cpuRequest": "100m", "cpuLimit": "1", "memoryRequest": "100Mi", "memoryLimit": "1Gi"
    }
  # Only `agent` sizes the sidecar. The quantities in `logger` and `batcher` let KServe's manager read this ConfigMap too.
  logger: |-
    {
      "defaultUrl": "http://default-broker",
      "cpuRequest": "100m", "cpuLimit": "1", "memoryRequest": "100Mi", "memoryLimit": "1Gi"
    }
  batcher: |-
    {
      "maxBatchSize": "32", "maxLatency": "5000",
      "cpuRequest": "100m", "cpuLimit": "1", "memoryRequest": "100Mi", "memoryLimit": "1Gi"
    }
  router: |-
    {
      "image": "salver/router:0.1.0", "imagePullPolicy": "IfNotPresent",
      "cpuRequest": "100m", "cpuLimit": "1", "memoryRequest": "100Mi", "memoryLimit": "1Gi"
    }
  explainers: |-
    {"art": {"image": "kserve/art-explainer", "defaultImageVersion": "v0.20.0"}}
  autoscaler: |-
    {"scaleUpStabilizationWindowSeconds": "0", "scaleDownStabilizationWindowSeconds": "300"}
  opentelemetryCollector: |-
    {
      "scrapeInterval": "5s",
      "metricReceiverEndpoint": "keda-otel-scaler.keda.svc:4317",
      "metricScalerEndpoint": "keda-otel-scaler.keda.svc:4318",
      "resource": {"cpuRequest": "200m", "cpuLimit": "1", "memoryRequest": "512Mi", "memoryLimit": "2Gi"}
    }
