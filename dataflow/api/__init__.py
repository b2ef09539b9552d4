"""The API beside the decorator: annotations, `df.map`, callbacks and the builder."""
