"""OpenAI's protocol over ordinary jobs: `parameters` → `planning` → `running` → `replies`."""
