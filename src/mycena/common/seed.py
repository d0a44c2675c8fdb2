"""Seeds."""

__all__: list[str] = []
