"""Discover cohorts in a user's image collection, and build the page for reviewing them."""
