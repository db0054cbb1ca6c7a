"""Delivers signed notes to the operator's FHIR server."""
