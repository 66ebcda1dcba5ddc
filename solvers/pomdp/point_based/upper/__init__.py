"""The upper bound: a relaxed problem on belief points, refined where it gives most away."""
