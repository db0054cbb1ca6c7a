"""Sends webhooks when a job or a work-up ends, as the Standard Webhooks specification describes."""
