"""The optional systems that Salver works with, one module each. `serving.plan.registry` lists them."""
