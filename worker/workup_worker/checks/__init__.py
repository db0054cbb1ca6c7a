"""What `workup doctor` and `workup check-device` run in the worker's environment."""
