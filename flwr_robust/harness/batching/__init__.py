"""Many small clients as one computation on their device, with the replies they would give alone."""
