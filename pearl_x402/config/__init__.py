"""Settings: arguments, then the environment, then wallets.toml."""
