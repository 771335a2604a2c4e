"""The one training loop, for any module that returns one loss an event."""
