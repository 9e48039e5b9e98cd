"""What the recipes' tests share."""

import os
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

BINARY = os.environ["GPU_STREAMDIAG"]
DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
# Nothing takes nearly this long unless it has hung.
GIVE_UP_S = 90


class RecipeTest(unittest.TestCase):
    """The recipes run unchanged, and find a `gpu-streamdiag` that adds `--simulate`."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.environment = os.environ | {"PATH": f"{self.folder}:{os.environ['PATH']}"}
        self.simulate("healthy")

    def simulate(self, fault, gpus=1):
        # The threshold keeps a busy test machine from passing for a stalling GPU.
        options = f"--simulate={fault} --simulate-gpus {gpus} --threshold 5"
        self.script(
            "gpu-streamdiag",
            f'case $1 in check|soak) set -- "$@" {options};; esac\nexec {BINARY} "$@"',
        )

    def script(self, name, text):
        draft = self.folder / "draft"
        draft.write_text(f"#!/bin/sh\n{text}\n")
        draft.chmod(0o755)
        return draft.replace(self.folder / name)

    def execute(self, *command, status=0, stdin=None):
        """Returns what the command printed. With a status of None, any will do."""
        result = subprocess.run(
            command,
            input=stdin or "",
            capture_output=True,
            text=True,
            cwd=self.folder,
            env=self.environment,
            timeout=GIVE_UP_S,
        )
        if status is not None:
            self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result.stdout

    def start(self, *command):
        """Starts a process that lasts until the end of the test."""
        log = self.enterContext(open(self.folder / f"{command[0]}.log", "w"))
        process = subprocess.Popen(
            command, stdout=log, stderr=log, cwd=self.folder, env=self.environment
        )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)

    def until(self, what, poll):
        began = time.monotonic()
        while not (answer := poll()):
            if time.monotonic() - began > GIVE_UP_S:
                logs = [log.read_text()[-2000:] for log in self.folder.glob("*.log")]
                self.fail("\n".join([f"gave up waiting for {what}", *logs]))
            time.sleep(0.1)
        return answer
