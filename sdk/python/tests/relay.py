"""Stands between the SDK and the real gate, to lose, delay and alter what passes."""

from concurrent.futures import ThreadPoolExecutor

import grpc

import finalgate


class Lost(Exception):
    pass


class Relay(grpc.GenericRpcHandler):
    def __init__(self, upstream):
        self.upstream, self.seen = upstream, []
        # By method: a function of `forward`, which sends the request on and gives the reply's bytes.
        self.faults = {}
        self.server = grpc.server(ThreadPoolExecutor(4), [self])
        self.url = f"http://127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def gate(self, **options):
        return finalgate.Gate(self.url, declare=False, **options)

    def once(self, method, fault):
        def first(forward):
            del self.faults[method]
            return fault(forward)

        self.faults[method] = first

    def sent(self, method):
        return [request for name, request in self.seen if name == method]

    def service(self, details):
        method = details.method.rpartition("/")[2]
        token = [item for item in details.invocation_metadata if item[0] == "authorization"]
        streams = method == "FinalGateBatch"

        def handle(request, context):
            def forward():
                if streams:
                    return iter(list(self.upstream.unary_stream(details.method)(request, metadata=token)))
                return self.upstream.unary_unary(details.method)(request, metadata=token)

            self.seen.append((method, request))
            try:
                return self.faults[method](forward) if method in self.faults else forward()
            except Lost:
                return context.abort(grpc.StatusCode.UNAVAILABLE, "connection reset")
            except grpc.RpcError as error:
                return context.abort(error.code(), error.details())

        return (grpc.unary_stream_rpc_method_handler if streams else grpc.unary_unary_rpc_method_handler)(handle)


def lose_request(forward):
    raise Lost


def lose_reply(forward):
    forward()
    raise Lost
