# docker build --target server  -t preferencenet-server .    small, CPU only, no torch
# docker build --target trainer -t preferencenet-trainer .   PyTorch with CUDA; run with --gpus all
ARG BASE=docker.io/library/python:3.14-slim-trixie

FROM ${BASE} AS builder
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
COPY . /src
WORKDIR /src

FROM builder AS server-builder
# The GPU build of ONNX Runtime is of no use without CUDA, and most of the image's size.
RUN pip install -c constraints.txt ".[server,postgres]" \
 && pip uninstall -y onnxruntime-gpu \
 && pip install --no-deps "$(sed -n 's/^onnxruntime\(-gpu\)\?==/onnxruntime==/p' constraints.txt)" \
 && pip uninstall -y pip

FROM builder AS trainer-builder
# PyPI's PyTorch for Linux brings its CUDA libraries; the host supplies only the driver.
RUN pip install -c constraints.txt ".[trainer,postgres]"

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --create-home --home-dir /data pn && install -d -o pn /data/models /data/auctions
ENV PATH=/opt/venv/bin:$PATH PN_MODELS=/data/models PN_LABELS=sqlite:////data/labels.db
WORKDIR /data
USER 10001

FROM runtime AS trainer
COPY --from=trainer-builder /opt/venv /opt/venv
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["pn-trainer"]
CMD ["--help"]

FROM runtime AS server
COPY --from=server-builder /opt/venv /opt/venv
# It starts only with TLS and tokens, or with --insecure.
ENV PN_LISTEN=0.0.0.0:50051 PN_METRICS=127.0.0.1:9090 PN_DELIVERY=sqlite:////data/delivery.db
EXPOSE 50051
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s \
  CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['PN_METRICS'].rpartition(':')[2])); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["pn-server"]
