"""Language-model generation as durable, auditable jobs."""
