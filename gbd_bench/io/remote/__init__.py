"""Downloads, and the APIs of data repositories."""
