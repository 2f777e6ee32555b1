"""SimPLe (Kaiser et al., 2020): a model of the env, and an agent that learns and plans inside it."""
