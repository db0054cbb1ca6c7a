"""OpenAI's protocol on top of ordinary jobs: `parameters` → `plan` → `jobs` → `replies` or `streams`."""
