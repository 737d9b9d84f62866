"""The ledger: producer and consumer processes under faults, audited from their own records."""
