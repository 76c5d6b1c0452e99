"""All SQL: the application's tables, the ledger, the gate and the scratch space."""
