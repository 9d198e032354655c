"""A monitor of 100,000 devices that survives being killed.

Each reading is scored against its own device's past. The stream is checkpointed to SQLite in the
same transaction as its alerts, so a restart neither loses nor repeats any. In the end the alerts
are checked against one batch call on all events.

    python examples/live_monitor.py [DEVICES]
"""

import multiprocessing
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fastema as fe

SETTINGS = {"halflife": "30min", "min_periods": 10, "lag": 1}  # judge a row by those before it
THRESHOLD = 8  # standard deviations
READINGS = 30  # of each device, a minute or so apart
IDLE = np.timedelta64(1, "h")  # a device that is silent for this long has gone
BATCH = 10_000  # events
CHECKPOINT = 20  # batches


def events(devices: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Readings, times and device names, in time order. Devices come and go over a day."""
    rng, shape = np.random.default_rng(0), (devices, READINGS)
    seconds = rng.integers(86_400, size=(devices, 1)) + rng.integers(30, 90, shape).cumsum(1)
    values = rng.normal(60, 5, (devices, 1)) + rng.normal(size=shape)
    values += 20 * (rng.random(shape) < 0.001)  # faults
    names = np.array([f"device {k}" for k in range(devices)], object).repeat(READINGS)
    order = np.argsort(seconds, axis=None, kind="stable")
    times = np.datetime64("2025-03-01", "s") + seconds.ravel()
    return values.ravel()[order], times[order], names[order]


def monitor(path: Path, devices: int) -> None:
    """Go on from the last checkpoint, if there is one."""
    values, times, names = events(devices)
    database = sqlite3.connect(path)
    checkpoint = database.execute("SELECT position, stream FROM checkpoint").fetchone()
    position = checkpoint[0] if checkpoint else 0
    live = fe.stream.load(checkpoint[1]) if checkpoint else fe.stream.ewm(**SETTINGS).zscore()
    print(f"starting at event {position:,}, with {len(live.keys()):,} devices held", flush=True)

    for start in range(position, len(values), BATCH):
        rows = slice(start, start + BATCH)
        scores = live.update(values[rows], times=times[rows], by=names[rows])
        alerts = start + np.flatnonzero(abs(scores) > THRESHOLD)
        database.executemany("INSERT INTO alerts VALUES (?)", zip(alerts.tolist()))
        if rows.stop % (CHECKPOINT * BATCH) == 0 or rows.stop >= len(values):
            live.drop(before=times[rows][-1] - IDLE)
            database.execute("REPLACE INTO checkpoint VALUES (1, ?, ?)", (rows.stop, live.save()))
            database.commit()
        time.sleep(0.002)  # as if waiting for the next batch


def main(devices: int = 100_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "monitor.db")
        database = sqlite3.connect(path)
        database.executescript(
            "CREATE TABLE alerts (event INTEGER PRIMARY KEY);"
            "CREATE TABLE checkpoint (id INTEGER PRIMARY KEY, position INTEGER, stream BLOB);"
        )
        worker = multiprocessing.get_context("spawn").Process(target=monitor, args=(path, devices))
        worker.start()
        while worker.is_alive() and not database.execute("SELECT 1 FROM checkpoint").fetchall():
            time.sleep(0.01)
        worker.kill()
        worker.join()
        print("killed")
        monitor(path, devices)
        alerts = [event for (event,) in database.execute("SELECT event FROM alerts ORDER BY 1")]
        database.close()

    values, times, names = events(devices)
    scores = fe.ewm(values, times=times, by=names, **SETTINGS).zscore()
    if alerts != np.flatnonzero(abs(scores) > THRESHOLD).tolist():
        sys.exit("the alerts differ from those of the batch call")
    print(f"{len(alerts):,} alerts in {len(values):,} events, the same as the batch call's")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
