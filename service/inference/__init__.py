"""Open Inference Protocol logic that the HTTP and gRPC transports share."""
