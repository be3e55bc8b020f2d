"""The command line: each file parses arguments, calls one function and prints."""
