"""MDPs with limits on expected costs."""
