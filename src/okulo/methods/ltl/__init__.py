"""Instructions in linear temporal logic, and agents that follow them."""
