"""The HTTP API: validates, stores, enqueues and reads. It imports neither torch nor the worker."""
