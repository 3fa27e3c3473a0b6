"""What runs in which order, and what a resumed run may keep."""
