"""What the standard agents share."""
