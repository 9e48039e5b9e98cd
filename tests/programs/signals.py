"""Prints each signal that it gets, until SIGUSR2."""

import signal
import sys

WANTED = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}

signal.pthread_sigmask(signal.SIG_BLOCK, WANTED)
print("ready", file=sys.stderr, flush=True)
while (number := signal.sigwait(WANTED)) != signal.SIGUSR2:
    print(number.name, file=sys.stderr, flush=True)
