"""A call, and the order of the stages that it passes on its way to the wire."""
