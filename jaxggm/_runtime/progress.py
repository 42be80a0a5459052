"""The progress bar."""

from threading import RLock

from tqdm.auto import tqdm


class ProgressBar(tqdm):
    """A tqdm bar that leaves the process as it found it.

    tqdm's own lock is a multiprocessing one, even for a disabled bar. Creating it fixes the start
    method and starts a process. Its monitor is a thread that never ends.
    """

    monitor_interval = 0


ProgressBar.set_lock(RLock())
