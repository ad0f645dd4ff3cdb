"""Pure functions from a resource, its runtime and the configuration to child manifests."""
