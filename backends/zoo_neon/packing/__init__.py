"""Weights to one relocatable block, whatever the input's size.

A packing function gives a record: a named tuple of arrays, plain facts and other records. It must depend on nothing
but its arguments and the CPU, because those are all that its result is known by.
"""
