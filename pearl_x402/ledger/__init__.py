"""The record of every signature, and the limits that are checked as it is written."""
