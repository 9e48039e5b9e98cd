"""The Slurm recipes, on a real cluster of one node."""

import os
import sys

from support import BINARY, DEPLOY, RecipeTest

NODE = "node1"
CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MessageTimeout=60
GresTypes=gpu
NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=4 Gres=gpu:2
PartitionName=all Nodes={node} Default=YES
"""
PROGRAMS = DEPLOY.parent / "tests/programs"


def place(mark):
    lines = (PROGRAMS / "ranks.py").read_text().splitlines()
    return f"ranks.py:{1 + [line.endswith(f'# {mark}') for line in lines].index(True)}"


class Slurm(RecipeTest):
    def start_cluster(self, *settings):
        folder = self.folder
        config = CONFIG.format(folder=folder, node=NODE) + "\n".join(settings)
        (folder / "slurm.conf").write_text(config + "\n")
        # Slurm wants a device file for each GPU, and never opens it.
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        self.environment["SLURM_CONF"] = str(folder / "slurm.conf")

        files = [f"--{name}-file={folder}/munge.{name}" for name in ["key", "pid", "seed"]]
        self.start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        self.until("munge", (folder / "munge.socket").exists)
        self.start("slurmctld", "-D")
        self.start("slurmd", "-D", "-N", NODE)
        self.until("the node to come up", lambda: self.node().startswith("idle "))

    def hook(self, name):
        """Slurm gives its hooks an empty environment. This one notes each run that has ended."""
        self.script("logger", f'echo "$@" >>{self.folder}/syslog')
        return self.script(
            name,
            f"export PATH={self.environment['PATH']} SLURM_CONF={self.folder}/slurm.conf\n"
            f"export EXPECT_GPUS=2 METRICS_DIR={self.folder}\n"
            f"{DEPLOY}/slurm/{name} 2>>{self.folder}/hook.log\n"
            f"status=$?; echo >>{self.folder}/runs; exit $status",
        )

    def node(self):
        return self.execute("sinfo", "--noheader", "--format=%T %E", status=None).strip()

    def expect_drained(self, reason):
        self.until("the node to drain", lambda: self.node().startswith("drain"))
        self.assertIn(f"gpu-streamdiag: FAIL (simulated): {reason}", self.node())

    def expect_refused(self, reason):
        self.until("the node to drain", lambda: self.node().startswith("drain"))
        self.assertIn("Prolog error", self.node())
        self.assertIn(f"refused: FAIL (simulated): {reason}", (self.folder / "syslog").read_text())
        self.assertFalse((self.folder / "ran").exists())

    def test_the_sweep_names_the_gpu_that_hung(self):
        self.start_cluster()
        sweep = [DEPLOY / "slurm/sweep", "sweep.out", "--ntasks-per-node=2"]
        self.simulate("hang", gpus=2)
        output = self.execute(*sweep, status=1)
        self.assertEqual(output.count("FAIL  localhost GPU 1 (simulated): cuLaunchKernel"), 2)
        self.assertIn("\n1: ", (self.folder / "sweep.out").read_text())
        self.assertIn("(2 reports", output)

    def test_a_sweep_passes_only_if_every_node_answers(self):
        self.start_cluster()
        sweep = [DEPLOY / "slurm/sweep", "sweep.out", "--ntasks-per-node=3"]
        # The simulated times of a busy test machine are not to be judged.
        compare = f'[ "$1" = compare ] && exec {BINARY} "$@" --tolerance 1000000x'
        check = f'exec {BINARY} "$@" --simulate --simulate-gpus 2 --threshold 5 --hang-timeout 20'
        self.script("gpu-streamdiag", f"{compare}\n{check}")
        self.assertIn("PASS (3 reports", self.execute(*sweep))
        self.script("gpu-streamdiag", f'{compare}\n[ "$SLURM_PROCID" = 1 ] && exit 127\n{check}')
        self.execute(*sweep, status=3)

    def test_the_prolog_drains_on_a_fault_and_on_nothing_else(self):
        self.start_cluster(f"Prolog={self.hook('prolog')}")
        job = ["srun", "--gpus=1", "echo", "ran"]
        for fault in ["healthy", "exclusive-mode", "no-such-option"]:
            self.simulate(fault)
            self.assertEqual(self.execute(*job), "ran\n")
        self.assertRegex((self.folder / "syslog").read_text(), r"\(exit 3\): ERROR.*\n.*\(exit 2\)")
        self.simulate("gpu-hang")
        self.assertEqual(self.execute("srun", "echo", "no GPU"), "no GPU\n")
        self.assertNotIn("drain", self.node())

        self.execute("sbatch", "--gpus=1", "--wrap=touch ran")
        self.expect_refused("the GPU never finished a kernel")

    def test_the_prolog_refuses_a_job_that_lacks_one_of_its_gpus(self):
        self.start_cluster(f"Prolog={self.hook('prolog')}")
        self.simulate("healthy", gpus=2)
        self.assertEqual(self.execute("srun", "--gpus=2", "echo", "ran"), "ran\n")
        self.simulate("healthy", gpus=1)
        self.execute("sbatch", "--gpus=2", "--wrap=touch ran")
        self.expect_refused("found 1 of 2 expected GPUs")

    def test_the_health_check_drains_on_a_missing_card_but_not_without_a_verdict(self):
        self.simulate("exclusive-mode", gpus=2)
        hook = self.hook("health-check")
        self.start_cluster(
            f"HealthCheckProgram={hook}", "HealthCheckInterval=3", "HealthCheckNodeState=IDLE"
        )
        runs = self.folder / "runs"
        self.until("two health checks", lambda: runs.exists() and runs.stat().st_size >= 2)
        self.assertNotIn("drain", self.node())
        metrics = (self.folder / "gpu-streamdiag-check.prom").read_text()
        self.assertIn('simulated="true",verdict="error"} 1', metrics)

        self.simulate("healthy", gpus=1)
        self.expect_drained("found 1 of 2 expected GPUs")

    def prepare_ranks(self):
        """Starts a cluster, on which `rank SCENE` is a task of a job on the stand-in for NCCL."""
        self.start_cluster("SelectTypeParameters=CR_CPU")
        # So that a job with no watch has the simulated driver too.
        copy = 'cp "${LD_LIBRARY_PATH%%:*}/libcuda.so.1" .'
        self.execute(BINARY, "watch", "--simulate", "--", "sh", "-c", copy)
        flags = ["-shared", "-fPIC", "-pthread", "-o", "libnccl.so.2"]
        self.execute("cc", PROGRAMS / "nccl.c", *flags, "-L.", "-l:libcuda.so.1")
        self.script(
            "gpu-streamdiag",
            f'[ "$1" = watch ] && shift && set -- watch --simulate "$@"\nexec {BINARY} "$@"',
        )
        self.script(
            "rank",
            f"export RANK=$SLURM_PROCID JOB=$SLURM_JOB_ID PYTHONPATH={DEPLOY.parent}/examples\n"
            "export GPU_STREAMDIAG_SIM_SCENARIO=healthy\n"
            f"export LD_LIBRARY_PATH=${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}{self.folder}\n"
            f'exec {sys.executable} -B {PROGRAMS}/ranks.py "$1"',
        )

    def submit(self, command):
        """Returns the id of a job of three tasks."""
        batch = ["sbatch", "--parsable", "--ntasks=3", "--overcommit"]
        return self.execute(*batch, stdin=f"#!/bin/sh\nexec {command}\n").strip()

    def run_job(self, command, status):
        job = self.submit(command)
        self.until("the job to end", lambda: job not in self.jobs())
        record = self.execute("scontrol", "show", "job", job)
        self.assertIn(f" ExitCode={status}:0", record, self.output(job))
        return job

    def jobs(self, *options):
        return self.execute("squeue", "--noheader", "--format=%A", *options).split()

    def cancel(self, job):
        self.execute("scancel", job)
        self.until("the job to end", lambda: job not in self.jobs())

    def start_job(self, command):
        job = self.submit(command)
        self.addCleanup(self.cancel, job)
        self.until("the job to start", lambda: job in self.jobs("--states=RUNNING"))
        return job

    def output(self, job):
        return " ".join((self.folder / f"slurm-{job}.out").read_text().split())

    def expect_late_rank(self, job):
        self.assertIn(
            f"FAIL rank 1 has not entered the all-reduce at {place('reduces')}: "
            f"it is at {place('holds')} in hold",
            self.output(job),
        )

    def test_a_watched_job_that_hangs_is_ended_and_its_late_rank_is_named(self):
        self.prepare_ranks()
        self.environment["HANG_TIMEOUT"] = "8"
        # The grace lasts until the late rank has saved where it is.
        self.script(
            "sleep", """until grep -qs '"hold"' reports/task-1.json; do /bin/sleep 0.1; done"""
        )
        job = self.run_job(f"{DEPLOY}/slurm/watch-job reports rank stuck", status=143)
        self.expect_late_rank(job)
        self.assertNotIn("stale", self.output(job))

    def test_a_watched_job_is_explained_when_it_is_cancelled(self):
        self.prepare_ranks()
        self.environment |= {"HANG_TIMEOUT": "8", "GRACE_S": "600"}
        job = self.submit(f"{DEPLOY}/slurm/watch-job reports rank stuck")
        for task, text in enumerate(['"unseen-ranks"', '"hold"', '"unseen-ranks"']):
            path = self.folder / f"reports/task-{task}.json"
            self.until(path.name, lambda p=path, t=text: p.exists() and t in p.read_text())
        self.cancel(job)
        self.expect_late_rank(job)

    def test_a_watched_job_fails_on_a_silent_mismatch_and_passes_without(self):
        self.prepare_ranks()
        recipe = f"{DEPLOY}/slurm/watch-job"
        job = self.run_job(f"{recipe} healthy rank healthy", status=0)
        self.assertIn("Verdict: NO CUDA FAULT FOUND", self.output(job))
        job = self.run_job(f"{recipe} count rank count", status=1)
        self.assertRegex(self.output(job), f"explain.* FAIL rank 1 .*{place('disagrees')}")

        self.execute(recipe, "count", "touch", "ran", status=2)
        self.assertFalse((self.folder / "ran").exists())

    def attach(self, job, *options, status):
        recipe = [DEPLOY / "slurm/attach-job", job, "stuck.log", *options]
        return " ".join(self.execute(*recipe, status=status).split())

    def test_attaching_groups_the_ranks_of_one_job_and_leaves_it_running(self):
        self.prepare_ranks()
        other, job = self.start_job("srun rank stuck"), self.start_job("srun rank start")
        self.until("the other job's ranks", (self.folder / f"{other}world").exists)
        groups = (
            f"rank 1 is at {place('holds')} in hold; ranks 0,2 are at {place('joins')} in join."
        )
        self.until("the ranks to be stuck", lambda: groups in self.attach(job, status=None))
        self.assertIn(f"At the last look, {groups}", self.attach(job, status=0))
        self.assertIn(job, self.jobs("--states=RUNNING"))

    def test_attaching_calls_a_long_wait_a_hang_and_shows_the_rank_that_differs(self):
        self.prepare_ranks()
        job = self.start_job("srun rank stuck")
        waits = f"in cuStreamSynchronize at {place('waits')}"
        self.until("the ranks to be stuck", lambda: waits in self.attach(job, status=None))
        output = self.attach(job, "--hang-timeout", "5", status=1)
        self.assertIn(f"rank 1 is at {place('holds')} in hold; ranks 0,2 are {waits}", output)

    def test_attaching_gives_no_verdict_without_a_job_or_a_cuda_process(self):
        self.prepare_ranks()
        self.attach("999", status=2)
        self.attach(self.start_job("sleep 600"), status=3)
