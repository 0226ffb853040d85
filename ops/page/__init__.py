"""Renders a fleet, or a simulation of one, as a self-contained HTML page with no scripts."""
