"""JSON Schemas: the grammar that constrains a model, and the check of what it wrote."""
