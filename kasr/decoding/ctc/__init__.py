"""Greedy search, beam search and forced alignment on CTC log-probabilities."""
