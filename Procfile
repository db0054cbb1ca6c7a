web: workup api --port $PORT
worker: workup worker
flower: workup flower --port ${FLOWER_PORT:-5555}
