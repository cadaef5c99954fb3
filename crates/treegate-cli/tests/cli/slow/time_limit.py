"""Stands before a cluster, and refuses an action whose time-out is over 1,200 seconds, as NativeLink does.

Usage: time_limit.py PORT CLUSTER_PORT. It needs the Python of BuildGrid, for the protocol's messages.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from buildgrid._protos.build.bazel.remote.execution.v2 import remote_execution_pb2 as api
from buildgrid._protos.build.bazel.remote.execution.v2 import remote_execution_pb2_grpc as services

CLUSTER = grpc.insecure_channel(f"127.0.0.1:{sys.argv[2]}")


def timeout_of(request):
    wanted = api.BatchReadBlobsRequest(digests=[api.ExecuteRequest.FromString(request).action_digest])
    found = services.ContentAddressableStorageStub(CLUSTER).BatchReadBlobs(wanted)
    return api.Action.FromString(found.responses[0].data).timeout.seconds


class Relay(grpc.GenericRpcHandler):
    def service(self, handler_call_details):
        method = handler_call_details.method

        def relay(requests, context):
            requests = list(requests)
            if method.endswith("/Execute") and timeout_of(requests[0]) > 1200:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the action's timeout is over the maximum")
            try:
                yield from CLUSTER.stream_stream(method)(iter(requests))
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(relay)


server = grpc.server(ThreadPoolExecutor(), handlers=[Relay()])
server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
server.start()
server.wait_for_termination()
