"""Every exchange, written once as a generator of steps that a sync or async driver performs."""
