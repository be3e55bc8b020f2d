"""Submissions, their verification, rankings, comparisons and publishing."""
