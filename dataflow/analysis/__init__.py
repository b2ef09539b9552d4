"""What can be proved about a graph. Transformations take their legality from here."""
