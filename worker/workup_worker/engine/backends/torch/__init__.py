"""The back end in plain torch, for any device."""
