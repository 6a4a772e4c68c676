"""The gRPC protocol, and its translation to and from runtime types."""
