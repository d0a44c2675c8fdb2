"""classes."""

__all__: list[str] = []
