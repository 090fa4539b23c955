"""What is measured: tables of cases, and the vocabulary they are written in."""
