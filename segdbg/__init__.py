"""Merged Python and native crash reports. The command line is the public surface; no module here is."""

__version__ = "0.1.0"
