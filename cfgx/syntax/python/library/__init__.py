"""Models of the builtins and the standard library.

A model is a function `(ev, call)` that gives the call's result, or `NOT_HANDLED` to have the call recorded
like any other. To add one, write it in the module for its topic, and give it a row in that module's
`FUNCTIONS` (by qualified name) or `METHODS` (by the owner's type, then by name). `tables.py` joins them.
"""
