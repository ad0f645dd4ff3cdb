"""The controller of services and graphs: read the cache, plan, apply, prune, report."""
