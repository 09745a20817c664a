"""Other ways in: the openai SDK, a local proxy, MCP and any x402 API. All use the one flow."""
