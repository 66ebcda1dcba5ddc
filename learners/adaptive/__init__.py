"""Learning as planning: the POMDP whose hidden part is the true candidate."""
