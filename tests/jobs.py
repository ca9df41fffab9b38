"""Jobs held in memory, for tests of any layer."""

import json
import textwrap

from cfgx.base.files import Files, Source
from cfgx.checks.running import run_rules
from cfgx.job.job import Job
from cfgx.memory import hardware
from cfgx.translator.read import read_job

NO_JOB = Job(Source("job", ""), Files(disk=False), {})


def held(files):
    """A dict is written as JSON."""
    texts = {
        name: json.dumps(text, indent=1) if isinstance(text, dict) else textwrap.dedent(text)
        for name, text in files.items()
    }
    return Files(texts, disk=False)


def read(files, **options):
    """Read the first of `files`."""
    return read_job(next(iter(files)), held(files), **options)


def found(files, dialect=None, world_size=None, given=None, **machine):
    """What `check` finds in the first of `files`, with the fixes."""
    target = hardware.parse_hardware(**machine) if machine else hardware.Hardware()
    reading = read(files, dialect=dialect, world_size=world_size, given=given)
    return run_rules([reading], reading.job.files, target)


def checked(files, **options):
    return [each.finding for each in found(files, **options)]


def values(reading, expected):
    """The reading's values at the keys of `expected`, with "?" for an unknown."""
    return {key: "?" if reading.is_unknown(key) else reading.plan.get(key) for key in expected}


def roles(reading):
    return {setting.name: setting.role for setting in reading.settings if setting.stated}


def codes(reading, severity):
    return [finding.code for finding in reading.findings if finding.severity == severity]
