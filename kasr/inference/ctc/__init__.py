"""The speech recogniser of the task `ctc`."""
