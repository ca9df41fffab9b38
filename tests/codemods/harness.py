"""Runs example projects before and after their migration, on the real frameworks and gloo ranks."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from cfgx import codemod
from cfgx.base.files import Files
from cfgx.job.job import Job
from cfgx.smoke.before_after.records import differences, load_record, recorder_environment

PROJECTS = Path(__file__).parent / "projects"
STAND_INS = {"colossalai-gpc": ["colossalai", "colossalai_gpc"]}


class Harness:
    def __init__(self, python, folder):
        self.folder = folder
        with (folder / "server.log").open("w") as log:
            self._server = subprocess.Popen(
                [python, Path(__file__).with_name("server.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def close(self):
        self._server.stdin.close()
        self._server.wait()
        self._server.stdout.close()

    def execute(self, folder, argv, frameworks, world=2, environment=None, passes_local_rank=False):
        """Run `python ARGV` in `folder` on `world` ranks. Gives the recorder's folder."""
        out = Path(tempfile.mkdtemp(dir=self.folder))
        request = {
            "folder": str(folder),
            "argv": argv,
            "world": world,
            "out": str(out),
            "frameworks": frameworks,
        }
        request |= {
            "environment": (environment or {}) | recorder_environment(out),
            "passes_local_rank": passes_local_rank,
        }
        print(json.dumps(request), file=self._server.stdin, flush=True)
        reply = self._server.stdout.readline()
        assert reply, (self.folder / "server.log").read_text()[-4000:]
        assert json.loads(reply), (out / "log").read_text()[-4000:]
        return out

    def run(self, folder, dialect, launcher="run.sh"):
        """The record of the launch line in `launcher`. The files that it would write are written first."""
        (launch,) = Job(Files().read(str(folder / launcher)), Files(), {}).launches
        for name, written in launch.written.items():
            (folder / name).write_text(written.text)
        out = self.execute(
            folder,
            [word.value for word in (launch.script, *launch.arguments)],
            STAND_INS.get(dialect, [dialect]),
            launch.world,
            {name: word.shown for name, word in launch.environment.items()},
            launch.launcher in ("deepspeed", "torch.distributed.launch"),
        )
        record = load_record(out)
        assert record is not None and record.moved > 0, "the project does not train"
        return record

    def copy(self, project):
        return Path(shutil.copytree(PROJECTS / project, Path(tempfile.mkdtemp(dir=self.folder)) / "project"))

    def trains_the_same(self, project, direction, launchers=("run.sh",)):
        """Gives the migrated copy of `project`, which is a folder under projects/ or an absolute path."""
        source, target = (side.partition("@")[0] for side in direction.split("->"))
        old, new = self.copy(project), self.copy(project)
        result = codemod(new, *direction.split("->"), write=True)
        assert result.files and result.ok, result.findings
        assert not codemod(new, *direction.split("->")).files
        for launcher in launchers:
            assert differences(self.run(old, source, launcher), self.run(new, target, launcher)) == []
        return new
