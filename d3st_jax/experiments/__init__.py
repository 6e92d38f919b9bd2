"""Gin files and macros in, a frozen experiment out."""
