"""Packages: `tilefuse.export` and `tilefuse.load`.

export     from a model to a file
interface  what a package takes and gives, as the core writes it down
structure  how Python nests those, and what each is called
load       from a file to a callable
"""
