"""Learn which proposition an observation shows, from nothing but the rewards of tasks."""
