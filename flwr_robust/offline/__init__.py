"""Reading users' files, and screening the clients in them."""
