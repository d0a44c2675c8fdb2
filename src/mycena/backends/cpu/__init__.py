"""Schedules for CPUs: explicit vectors, register tiles and the threaded driver."""
