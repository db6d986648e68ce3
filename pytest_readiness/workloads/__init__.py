"""Leases, launchers and the loads themselves."""
