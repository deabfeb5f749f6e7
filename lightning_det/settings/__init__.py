"""Typed settings. The files in conf/ hold their defaults and explain them."""
