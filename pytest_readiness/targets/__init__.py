"""What a check holds: Node, Pair, Group and Cluster."""
