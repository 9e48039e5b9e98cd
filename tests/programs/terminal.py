"""Runs its arguments on a terminal, types a line and Ctrl-C, and prints the screen."""

import os
import pty
import sys

PROGRAM = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
print("foreground", all(map(os.isatty, range(3))) and os.tcgetpgrp(0) == os.getpgrp())
print("read", input("name? ").upper())
signal.sigwait({signal.SIGINT})
print("again", signal.sigtimedwait({signal.SIGINT}, 0.5))
"""

pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], [*sys.argv[1:], sys.executable, "-c", PROGRAM])
screen = b""
for awaited, keys in [(b"name? ", b"ada\n"), (b"ADA", b"\x03"), (b"Verdict", b"")]:
    while awaited not in screen:
        screen += os.read(terminal, 4096)
    os.write(terminal, keys)
print(screen.decode(errors="replace"))
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
