"""This project against its peers. See docs/performance.md."""
