"""The conversation: messages and parameters going out, events and replies coming back. No I/O."""
