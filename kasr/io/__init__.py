"""Files, object stores, zips, text lines and the console. Nothing here knows what a model is."""
