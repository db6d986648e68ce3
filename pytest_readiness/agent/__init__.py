"""What runs on a node. Python 3.6, the standard library and nvidia-ml-py only."""
