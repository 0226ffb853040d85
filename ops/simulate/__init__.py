"""Replays a trace of requests against a stack, offline."""
