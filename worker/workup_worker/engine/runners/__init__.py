"""The two runners, and the choice between them."""
