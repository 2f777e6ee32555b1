"""What every part builds on: the interfaces, base settings, errors and seeding."""
