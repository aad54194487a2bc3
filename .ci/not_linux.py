"""As a sitecustomize, it takes from every Python process what Windows or macOS would not have."""

import multiprocessing
import os
import select
import signal

LACKING = {
    os: "fork forkpty memfd_create sched_getaffinity sched_setaffinity killpg setsid",
    select: "poll epoll",
    signal: "SIGHUP SIGUSR1 SIGUSR2 SIGALRM SIGPIPE SIGQUIT",
}
for module, names in LACKING.items():
    for name in names.split():
        vars(module).pop(name, None)  # Some builds for Linux lack a few already.

# Windows' own first choice. It can still be set again, as it can there.
multiprocessing.context._default_context._default_context = multiprocessing.get_context("spawn")
