# One image for the server and the workers. docker-compose.yml builds it for each kind of device.
ARG BASE=python:3.11-slim
FROM ${BASE}

# torch.compile needs a compiler.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ python3-venv \
    && rm -rf /var/lib/apt/lists/*

# A vendor's image brings its own build of torch, which the environment must see.
RUN python3 -m venv --system-site-packages /opt/quantbench
ENV PATH=/opt/quantbench/bin:$PATH

ARG EXTRAS=diffusers,example,finetune,hub,openvino,postgres,redis,s3,sound,tables,tvm
# A file under requirements/, to install in place of the extras and the usual dependencies.
ARG REQUIREMENTS=
COPY . /source
RUN if [ -n "$REQUIREMENTS" ]; then \
        pip install --no-cache-dir -r "/source/requirements/$REQUIREMENTS" \
        && pip install --no-cache-dir --no-deps /source; \
    else \
        pip install --no-cache-dir --constraint /source/constraints.txt "/source[$EXTRAS]"; \
    fi

# The same number in every image, since they share volumes.
RUN useradd --uid 10001 --home-dir /data --no-create-home quantbench \
    && install -d -o quantbench /data /locks
USER 10001
WORKDIR /data
ENV QUANTBENCH_HOME=/data QUANTBENCH_LOCK_DIR=/locks
