"""Sign language data: features, videos, glosses and translations. Nothing here imports Keras."""
