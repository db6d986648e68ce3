"""What a reading means: against a limit, against the fleet, or by a tool's own rules."""
