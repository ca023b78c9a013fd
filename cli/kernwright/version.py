"""The version, which generated files and manifests carry."""

__version__ = "0.2.0"
