# From the top of the repository:
#   docker build -f deploy/Dockerfile -t pancreas-node:cpu .
#   docker build -f deploy/Dockerfile -t pancreas-node:cuda --build-arg TORCH=cuda .
#   docker run --init --network host --read-only --tmpfs /tmp --stop-timeout 30 \
#     -v pancreas:/var/lib/pancreas-node -v ./config.yaml:/etc/pancreas-node/config.yaml:ro pancreas-node:cpu
# User 11112 must be able to read what you mount. The CUDA image needs NVIDIA's container toolkit,
# and --gpus all.
ARG TORCH=cpu

FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/pancreas-node/bin:$PATH

FROM base AS environment
ENV PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY constraints.txt ./
RUN python -m venv /opt/pancreas-node

FROM environment AS torch-cpu
RUN pip install --constraint constraints.txt --no-deps torch --index-url https://download.pytorch.org/whl/cpu

# This build of PyTorch brings CUDA's libraries. The host needs only the driver.
FROM environment AS torch-cuda
RUN pip install --constraint constraints.txt torch

FROM torch-${TORCH} AS installed
COPY pyproject.toml README.md LICENSE ./
COPY dicom_node dicom_node
COPY pipelines pipelines
COPY storage storage
RUN pip install --constraint constraints.txt .

FROM base
RUN useradd --uid 11112 --user-group --home-dir /var/lib/pancreas-node --shell /usr/sbin/nologin pancreas \
    && install -d -o pancreas -g pancreas -m 700 /var/lib/pancreas-node
COPY --from=installed /opt/pancreas-node /opt/pancreas-node
ENV PANCREAS_DATA_DIR=/var/lib/pancreas-node XDG_CACHE_HOME=/tmp/cache XDG_CONFIG_HOME=/tmp/config
# PyTorch asks for a name, which another user id, given with --user, would not have.
ENV USER=pancreas
USER 11112:11112
# Commands read the config.yaml that is mounted here.
WORKDIR /etc/pancreas-node
VOLUME /var/lib/pancreas-node
EXPOSE 11112 8080
ENTRYPOINT ["pancreas-node"]
CMD ["serve"]
