"""The stack: Redis, the API and a worker on one machine, started and stopped together."""
