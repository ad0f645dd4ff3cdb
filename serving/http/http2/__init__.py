"""Cleartext HTTP/2, on `h2`: the two ends of a connection."""
