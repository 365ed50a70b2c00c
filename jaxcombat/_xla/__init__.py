"""Compiler hints, fast maths, random streams and the cache of programs. None knows the game."""
