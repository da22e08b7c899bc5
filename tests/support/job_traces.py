"""Made-up job traces, and a plain scheduler to compare the compiled one with."""

import math

import numpy as np


def random_jobs(seed, count, processors=16):
    """Rows of arrival, duration, requested time and size. Coarse times make many ties."""
    rng = np.random.default_rng(seed)
    duration = 5 * np.ceil(rng.lognormal(1.5, 1.5, count))
    size = np.minimum(2 ** rng.integers(0, 5, count) + rng.integers(0, 2, count), processors)
    gaps = 5 * np.floor(rng.exponential((duration * size).mean() / processors / 5, count) + 0.5)
    requested = duration * rng.choice([1, 1, 2, 3], count)
    return np.column_stack([np.cumsum(gaps) - gaps[0], duration, requested, size])


def swf_line(arrival, duration, requested, size, status=1, requested_size=-1):
    fields = 1, arrival, -1, duration, size, -1, -1, requested_size, requested, -1, status
    return " ".join(f"{each:.12g}" for each in (*fields, *[-1] * 7))


def write_swf(path, jobs, processors=16):
    lines = [f"; MaxProcs: {processors}", *(swf_line(*job) for job in jobs)]
    path.write_text("\n".join(lines) + "\n")
    return path


def plain_starts(jobs, processors, priorities, backfill):
    """Each job's start. `priorities(waiting jobs, now, free)` gives one for each that waits."""
    arrival, duration, requested, size = jobs.T
    start, now = np.full(len(jobs), math.inf), -1.0
    while np.isinf(start).any():
        now = min(time for time in (*arrival, *(start + duration)) if time > now)

        def free_at(time, now=now):
            running = np.isfinite(start) & (start + duration > now)
            return processors - size[running & (start + requested > time)].sum()

        waiting = np.flatnonzero((arrival <= now) & np.isinf(start))
        scores = priorities(jobs[waiting], now, free_at(now)) if len(waiting) else []
        reserved = None
        for job in waiting[np.argsort(np.negative(scores), kind="stable")]:
            if size[job] <= free_at(now):
                start[job] = now
                if reserved and free_at(reserved[0]) < reserved[1]:
                    start[job] = math.inf
            elif not backfill:
                break
            elif not reserved:
                ends = sorted((start + requested)[start + duration > now])
                reserved = next(end for end in ends if free_at(end) >= size[job]), size[job]
    return start
