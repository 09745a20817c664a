"""Keys, signing and the chain. Ethereum libraries load only when one of them is needed."""
