"""Arguments in, rendering out."""


def main() -> None:
    from cfgx.cli.running import run

    raise SystemExit(run())
