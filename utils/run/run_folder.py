"""A run's folder: its options, its log and its checkpoints, with one writer at a time."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from ..files import PARTIAL_SUFFIX, atomic_write, naming, write_json
from ..options.config import OPTIONS, Config, UsageError

FORMAT_VERSION = 3  # the earlier ones lack a few options, whose defaults are how they behaved
SAVED_MARK = ".saved"  # tells a run whose last.pt has been moved away from one that never wrote it


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def named(cls, config: Config) -> "RunFolder":
        return cls(Path(config.runs_dir, config.env))

    @classmethod
    def latest(cls, runs_dir: str) -> "RunFolder":
        """The run whose checkpoint was written last."""
        checkpoints = list(Path(runs_dir).glob("*/last.pt"))
        if not checkpoints:
            raise UsageError(f"{runs_dir}: no trained run is there; train first, or give --load-path or --runs-dir")
        return cls(max(checkpoints, key=os.path.getmtime).parent)

    @property
    def last(self) -> Path:
        return self.path / "last.pt"

    @property
    def best(self) -> Path:
        return self.path / "best.pt"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def exists(self) -> bool:
        return (self.path / "config.json").is_file()

    def require_new(self) -> None:
        if self.path.is_dir() and any(not name.startswith(".") for name in os.listdir(self.path)):
            raise UsageError(f"{self.path} already holds a run; add --resume, choose another --env, or delete it")

    def note_checkpoint(self) -> None:
        (self.path / SAVED_MARK).touch()

    def require_resumable(self) -> None:
        """Only a run that died before its first checkpoint may start again without one."""
        if self.last.exists():
            return
        has_results = any(
            entry.name not in ("config.json", "metrics.jsonl", "tensorboard") for entry in self.path.glob("[!.]*")
        )
        if (
            has_results
            or (self.path / SAVED_MARK).exists()
            or any(record["epoch"] > 1 or "map" in record for record in self.read_history())
        ):
            raise UsageError(
                f"{self.last} is missing, and starting again would overwrite the run's results; "
                "put it back, or choose another --env"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the right to write. The system releases it however the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise UsageError(f"{self.path} is being written by another process") from None
        try:
            for leftover in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def write_config(self, config: Config) -> None:
        write_json(self.path / "config.json", {"format_version": FORMAT_VERSION, **config.options("train")})

    def read_config(self) -> Config:
        file = self.path / "config.json"
        if not self.exists:
            raise UsageError(f"{self.path}: no such run; check --env and --runs-dir")
        try:
            saved = dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{file}: is damaged: {error}") from None
        if (version := saved.get("format_version")) not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"{file}: has format version {version}, and this release reads up to {FORMAT_VERSION}")
        options: Any = {
            key: tuple(saved[key]) if isinstance(saved[key], list) else saved[key] for key in saved.keys() & OPTIONS
        }
        return Config(**options)

    def write_history(self, records: Sequence[dict[str, Any]]) -> None:
        with atomic_write(self.path / "metrics.jsonl") as file:
            file.writelines(map(as_line, records))

    def append_history(self, record: dict[str, Any]) -> None:
        with naming(self.path / "metrics.jsonl") as path, open(path, "ab") as file:
            file.write(as_line(record))

    def read_history(self) -> list[dict[str, Any]]:
        file = self.path / "metrics.jsonl"
        lines = file.read_bytes().split(b"\n")[:-1] if file.is_file() else []  # a killed run can leave half a line
        return [json.loads(line) for line in lines]


def as_line(record: dict[str, Any]) -> bytes:
    return json.dumps(record).encode() + b"\n"
