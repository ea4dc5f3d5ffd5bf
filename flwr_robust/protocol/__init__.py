"""The requests and replies that cross the wire, and their validation."""
