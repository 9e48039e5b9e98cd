"""A DataLoader's worker is forked while another thread holds a mutex that the worker needs."""

import ctypes
import threading

import torch

libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
locked, forked = threading.Event(), threading.Event()


def hold():
    libc.pthread_mutex_lock(mutex)
    locked.set()
    forked.wait()
    libc.pthread_mutex_unlock(mutex)


def collate(samples):
    libc.pthread_mutex_lock(mutex)  # the culprit
    return torch.tensor(samples)


torch.ones(1, device="cuda").item()
threading.Thread(target=hold).start()
locked.wait()
batches = iter(
    torch.utils.data.DataLoader(
        range(8), num_workers=1, collate_fn=collate, pin_memory=True, multiprocessing_context="fork"
    )
)
forked.set()
next(batches)  # the victim
