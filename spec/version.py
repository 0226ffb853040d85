"""gpufleet's version, for code that runs without the package's metadata."""

VERSION = "0.2.0"
