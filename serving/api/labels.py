"""The labels that tie a child or a pod to its resource. The value of each is that resource's name."""

SERVICE_LABEL = "serving.kserve.io/inferenceservice"
GRAPH_LABEL = "serving.kserve.io/inferencegraph"
PARENT_LABELS = (SERVICE_LABEL, GRAPH_LABEL)
