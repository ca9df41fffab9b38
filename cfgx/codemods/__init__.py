"""Rewrites of whole repositories. Each sub-package named SOURCE_to_TARGET is one migration."""
