"""Report folders, redaction and bundles."""
