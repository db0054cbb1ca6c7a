"""The HTTP API. It validates, stores, enqueues and reads, and imports neither torch nor the worker."""
