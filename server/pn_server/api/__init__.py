"""The gRPC services, their messages and their tokens."""
