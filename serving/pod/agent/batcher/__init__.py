"""Joins V1 prediction requests into one, where that cannot change what any caller gets."""
