"""A node's own data: from its source to standardised batches on its device."""
