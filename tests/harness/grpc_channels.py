"""grpcio's asynchronous client."""

import grpc


def grpc_channel(*ports):
    """With connections of its own, to the first of these ports that answers."""
    # grpcio stops its poller when the last channel is collected, which can wait for ever. This holds it for the run.
    grpc.aio.init_grpc_aio()
    target = "ipv4:" + ",".join(f"127.0.0.1:{port}" for port in ports)
    return grpc.aio.insecure_channel(target, [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)])
