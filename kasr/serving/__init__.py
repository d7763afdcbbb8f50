"""`kasr serve`: one model behind OpenAI's transcription route, a WebSocket and the Wyoming protocol."""
