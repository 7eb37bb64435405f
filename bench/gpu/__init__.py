"""What `make test-gpu` runs: the stages, and the table of their figures."""
