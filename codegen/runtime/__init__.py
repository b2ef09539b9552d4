"""Building, caching and running generated code."""
