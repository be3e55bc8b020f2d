"""Detect and correct feature shifts between acquisition sites."""
