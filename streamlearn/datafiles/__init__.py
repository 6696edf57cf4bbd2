"""Data files as people have them, to the messages of the events topic.

with open_events("payments.csv.gz", FileOptions(label="fraud")) as file:
    task = file.infer_task()
    for chunk in file:
        send(chunk.keys, chunk.values)
print(file.findings)
"""

from streamlearn.datafiles.chunks import Chunk
from streamlearn.datafiles.event_file import EventFile, open_events
from streamlearn.datafiles.rows import FileOptions, Findings

__all__ = ["Chunk", "EventFile", "FileOptions", "Findings", "open_events"]
