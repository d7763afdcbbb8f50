"""The training halves of the CTC and transducer tasks, and what they share."""
