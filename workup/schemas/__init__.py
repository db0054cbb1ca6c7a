"""JSON Schema support: the grammar that constrains a model's output, and the validation of that output."""
