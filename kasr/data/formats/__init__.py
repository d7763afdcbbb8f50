"""Other toolkits' ways of listing speech. Each reader yields a `Record` or a `Problem` for every utterance."""
