# docker compose up        the GPU service
# docker compose up cpu    the same on the CPU

x-environment: &environment
  # Inside Compose the server binds every address, and the ports below decide who reaches it.
  # A token, once set, is required all the same.
  BSQ_ALLOW_ANYONE: "true"
  BSQ_TOKEN: ${BSQ_TOKEN:-}
  BSQ_WORKERS: ${BSQ_WORKERS:-}
  BSQ_METRICS: 0.0.0.0:9090
  BSQ_DRAIN_SECONDS: "25"

x-service: &service
  ports:
    - 127.0.0.1:${BSQ_PORTS:-50051}:50051
    - 127.0.0.1:${BSQ_METRICS_PORTS:-9090}:9090
  stop_grace_period: 35s
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  gpu:
    <<: *service
    build: {context: ., args: {RUNTIME: gpu}}
    environment:
      <<: *environment
      BSQ_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  cpu:
    <<: *service
    profiles: [cpu]
    build: {context: ., args: {RUNTIME: cpu}}
    environment:
      <<: *environment
      BSQ_DEVICE: cpu
