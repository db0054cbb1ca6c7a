# The worker, for an NVIDIA GPU. Build from the repository's root.
# torch's Linux wheel brings the CUDA libraries, and the NVIDIA Container Toolkit brings the driver.
FROM python:3.11-slim
# Triton compiles a small C launcher for its kernels when the worker starts.
# The fonts are for PDFs that embed none. They cover Chinese, Japanese and Korean, and replace Arial, Times and Courier.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev fonts-noto-cjk fonts-liberation \
    && rm -r /var/lib/apt/lists/*
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY workup workup
COPY api api
COPY worker worker
# Leave this empty for torch's default build, with CUDA 13. Use cu126 for a driver older than 580, or a Volta card.
ARG WORKUP_CUDA=
RUN pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode ${WORKUP_CUDA:+--torch-backend $WORKUP_CUDA} \
        --constraint constraints.txt '.[worker]'

RUN useradd --create-home --uid 1000 workup && install -d -o workup /cache && install -d -m 700 -o workup /keys
USER workup
WORKDIR /home/workup
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility HF_HOME=/cache/huggingface WORKUP_CACHE_DIR=/cache/workup
ENV TRITON_CACHE_DIR=/cache/triton
CMD ["workup", "worker"]
