# One image for the server and the workers. docker-compose.yml builds it for each kind of device.
ARG BASE=python:3.11-slim
FROM ${BASE}

# torch.compile needs a compiler.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ python3-venv \
    && rm -rf /var/lib/apt/lists/*

# A vendor's image brings its own build of torch, which the environment must see. AMD's keeps it in
# an environment too, which --system-site-packages would look past.
RUN python3 -m venv /opt/quantbench \
    && python3 -c 'import site; [print(f"import site; site.addsitedir({x!r})") for x in site.getsitepackages()]' \
        > "$(echo /opt/quantbench/lib/python3*/site-packages)/base.pth"
ENV PATH=/opt/quantbench/bin:$PATH

ARG EXTRAS=diffusers,example,finetune,hub,openvino,postgres,redis,s3,sound,tables,tvm
# A file under requirements/, to install in place of the extras and the usual dependencies.
ARG REQUIREMENTS=
COPY . /source
# Without the vendor's torch the build stops, before pip can fetch another.
RUN if [ -n "$REQUIREMENTS" ]; then \
        pip show torch \
        && pip install --no-cache-dir -r "/source/requirements/$REQUIREMENTS" \
        && pip install --no-cache-dir --no-deps /source; \
    else \
        pip install --no-cache-dir --constraint /source/constraints.txt "/source[$EXTRAS]"; \
    fi
# AMD's bindings must be those of the image's library.
RUN if [ -d /opt/rocm/share/amd_smi ]; then pip install --no-cache-dir /opt/rocm/share/amd_smi; fi

# The same number in every image, since they share volumes.
RUN useradd --uid 10001 --home-dir /data --no-create-home quantbench \
    && install -d -o quantbench /data /locks
USER 10001
WORKDIR /data
ENV QUANTBENCH_HOME=/data QUANTBENCH_LOCK_DIR=/locks
