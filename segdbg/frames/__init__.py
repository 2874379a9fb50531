"""What a frame, a library or a message is. Every room asks here, so that there is one answer."""
