"""HTTP/1.1, on httptools: the two ends of a connection."""
