"""Reads, writes and generates traces: CSV files of requests, for `gpufleet simulate`."""
