"""Call language models and pay per request from a wallet."""
