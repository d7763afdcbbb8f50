"""Readers of other toolkits' data formats. Each yields a `Record` or a `Problem` for every utterance."""
