"""Jobs held in memory, for tests of any floor."""

import json
import textwrap

from cfgx.base.files import Files
from cfgx.translator.read import read_job


def read(files, **options):
    """Read the first of `files`. A dict is written as JSON."""
    texts = {
        name: json.dumps(text, indent=1) if isinstance(text, dict) else textwrap.dedent(text)
        for name, text in files.items()
    }
    return read_job(next(iter(texts)), Files(texts, disk=False), **options)


def values(reading, expected):
    """The reading's values at the keys of `expected`, with "?" for an unknown."""
    return {key: "?" if reading.is_unknown(key) else reading.plan.get(key) for key in expected}


def roles(reading):
    return {setting.name: setting.role for setting in reading.settings if setting.stated}


def codes(reading, severity):
    return [finding.code for finding in reading.findings if finding.severity == severity]
