"""Linear layers and embeddings."""

__all__: list[str] = []
