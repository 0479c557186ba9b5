"""The explorer: one data model, shown by one web view or in the terminal."""
