# The worker, for an NVIDIA GPU. Build from the repository's root.
# torch's Linux wheel brings the CUDA libraries, and the NVIDIA Container Toolkit brings the driver.
FROM python:3.11-slim
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY workup workup
COPY api api
COPY worker worker
RUN pip install --no-cache-dir --constraint constraints.txt '.[worker]'

RUN useradd --create-home --uid 1000 workup && install -d -o workup /cache
USER workup
WORKDIR /home/workup
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility HF_HOME=/cache/huggingface WORKUP_CACHE_DIR=/cache/workup
CMD ["workup", "worker"]
