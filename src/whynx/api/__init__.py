"""The session and its companions."""
