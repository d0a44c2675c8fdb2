"""The directory that `mycena run` puts on PYTHONPATH. Its modules run without importing Mycena."""
