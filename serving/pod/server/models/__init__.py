"""Each library's models, and what can be learnt from one about the table that it was trained on."""
