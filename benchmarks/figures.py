"""A measurement beside its floor, and what the benchmarks read from a process."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    floor: float | None = None
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self) -> str:
        line = f"{self.name:<50} {self.value:9.2f} {self.unit:<5}"
        if self.floor is None:
            return line
        ratio = self.value / self.floor
        line += f" floor {self.floor:8.2f}  {ratio:5.2f}x"
        if self.at_most:
            line += f"  target <= {self.at_most}: {'met' if ratio <= self.at_most else 'NOT MET'}"
        if self.at_least:
            line += f"  target >= {self.at_least}: {'met' if ratio >= self.at_least else 'NOT MET'}"
        return line


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
