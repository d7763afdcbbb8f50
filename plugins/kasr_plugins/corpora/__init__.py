"""Readers for public corpora, in the layouts that they are published in."""
