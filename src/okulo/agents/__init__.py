"""The standard agents, one file each, and the collection, memory and returns that they share."""
