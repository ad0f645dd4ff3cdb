"""Keeps a model server holding the listed models that are in use, and shares the rest out among its siblings."""
