"""State that one discovery run passes to the next."""
