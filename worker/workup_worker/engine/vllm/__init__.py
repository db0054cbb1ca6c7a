"""Generation on a vLLM server. It gets token ids and a grammar, and its tokens go through our own checks."""
