"""Public corpora in their own layouts."""
