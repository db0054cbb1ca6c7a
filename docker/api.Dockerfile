# The image for the API and Flower, which need no torch. Build from the repository's root.
FROM python:3.11-slim
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY workup workup
COPY api api
COPY worker worker
RUN pip install --no-cache-dir --constraint constraints.txt '.[api]'

# A new volume takes the owner and mode of the folder that it is mounted on.
RUN useradd --create-home --uid 1000 workup && install -d -m 700 -o workup /data /keys /backups
USER workup
WORKDIR /home/workup
ENV WORKUP_DATA_DIR=/data WORKUP_LEDGER_KEY_FILE=/data/ledger.key
EXPOSE 8000
CMD ["workup", "api", "--host", "0.0.0.0", "--port", "8000"]
