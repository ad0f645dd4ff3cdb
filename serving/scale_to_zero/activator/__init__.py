"""`salver activator`: carries the requests of services that may sleep, and holds them while one wakes."""
