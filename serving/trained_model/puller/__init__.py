"""Keeps a model server holding the models that `models.json` lists."""
