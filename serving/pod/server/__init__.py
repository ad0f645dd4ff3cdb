"""`salver model-server`: the models of four libraries, served over the V1, V2 and gRPC protocols."""
