"""The only code that touches a model. It knows neither Celery nor Redis."""
