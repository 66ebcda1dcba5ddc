"""Learning which candidate of a family is true, one episode at a time."""
