"""Runs pipelines.

A dataset is only a description. Planning turns it into a *stage*, which decides cheaply which rows come in
what order, and *steps*, which compute rows and are put off for as long as possible. So shuffling, skipping
and resuming move row numbers and not images, and one task can take a batch from its files to its final array.
"""
