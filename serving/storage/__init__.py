"""The downloader of the storage initializer and the agent, and the buckets that payload logs are written to."""
