"""`salver top`: the pods' counts and models, read twice, as rates and latencies."""
