"""From files as people save them to an object that predicts. `folders` and `saved` are the ways in."""
