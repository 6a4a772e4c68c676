# RUNTIME is gpu or cpu. CUDA and cuDNN come as wheels, so both start from plain Python.
FROM python:3.12-slim
ARG RUNTIME=gpu
COPY pyproject.toml README.md LICENSE NOTICE /src/
COPY client /src/client
COPY models /src/models
COPY proto /src/proto
COPY server /src/server
RUN pip install --no-cache-dir "/src[${RUNTIME}]"
USER 65532:65532
ENV BSQ_LISTEN=0.0.0.0:50051
EXPOSE 50051
HEALTHCHECK --interval=15s --timeout=5s --start-period=90s CMD ["bsq-health"]
CMD ["bsq-server"]
