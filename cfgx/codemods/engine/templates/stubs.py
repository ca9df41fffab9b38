"""What stands in for code that did not move."""


def not_migrated(feature):
    raise NotImplementedError(f"{feature} was not migrated: run without it, or port it by hand")
