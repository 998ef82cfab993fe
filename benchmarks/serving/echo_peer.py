"""An empty grpc.aio server on uvloop: what a call costs before any auction is run."""

import sys

import grpc
import uvloop


async def echo(request: bytes, context: object) -> bytes:
    return request


async def serve(address: str) -> None:
    server = grpc.aio.server()
    methods = {"Echo": grpc.unary_unary_rpc_method_handler(echo)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Echo", methods)])
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1]))
