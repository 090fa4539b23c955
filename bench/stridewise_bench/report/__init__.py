"""How results are shown. Nothing here measures."""
