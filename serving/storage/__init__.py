"""Reading models from buckets and web servers, and writing payload logs to buckets."""
