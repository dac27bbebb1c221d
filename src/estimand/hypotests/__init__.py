"""Hypothesis tests, their critical values and their power."""
