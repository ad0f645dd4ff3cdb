"""From the rows that a caller wrote, in any form, to the table that a model was trained on. No I/O."""
