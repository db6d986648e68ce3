"""The ledger, the run folder and the reports written from them."""
