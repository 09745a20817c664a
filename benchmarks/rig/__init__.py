"""What the measurements run on: servers, environments, ledgers and child processes."""
