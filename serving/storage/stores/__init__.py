"""One module for each kind of place that holds models. Each is imported on first use, with its SDK."""
