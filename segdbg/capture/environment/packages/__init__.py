"""Which package a file belongs to, read from installers' records."""
