"""One neutral view of a run's state, with a reader and a writer for each format.

Opening a checkpoint needs only the standard library. torch is imported where values are read or written,
which happens in the frameworks' environment. So of cfgx, this package imports only `models` and `base`.
"""
