"""Timings and accuracy studies, beside the fastest peers."""
