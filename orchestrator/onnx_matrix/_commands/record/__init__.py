"""Records an application, so that a matrix can replay its calls."""
