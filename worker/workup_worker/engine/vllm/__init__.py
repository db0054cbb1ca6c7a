"""Generation on a vLLM server. The server gets token ids and a grammar, and Workup checks the tokens it returns."""
