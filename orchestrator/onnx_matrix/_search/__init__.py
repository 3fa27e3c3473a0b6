"""One trial, and the searches over it: releases, settings and smaller models."""
