"""The wire: V1 and V2 over HTTP, and V2 over gRPC."""
