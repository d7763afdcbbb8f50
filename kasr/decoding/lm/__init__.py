"""N-gram language models: reading, estimating, and scoring a search's hypotheses with them."""
