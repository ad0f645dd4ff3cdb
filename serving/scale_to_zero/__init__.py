"""Scale to zero: what the planner asks for, the controller, and the activator. `records` draws their protocol."""
