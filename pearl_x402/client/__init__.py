"""Pearl and AsyncPearl: two small drivers over one flow."""
