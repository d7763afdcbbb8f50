"""Searches through a transducer's predictor and joint network."""
