"""OpenAI's protocol over ordinary jobs: `parameters` → `plan` → `jobs` → `replies` or `streams`."""
