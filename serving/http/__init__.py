"""The data plane: a server for HTTP/1.1 and HTTP/2, a pooled client, and what lies between. Knows no Kubernetes.

socket -> server -> chain (own pages, metrics, guards) -> handler -> replicas (queue, picker) -> pool
"""
