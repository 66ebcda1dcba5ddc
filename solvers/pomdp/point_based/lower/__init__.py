"""The lower bound: a policy graph, grown by point-based backups at sampled beliefs."""
