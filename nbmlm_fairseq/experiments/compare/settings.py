"""What a user asks of ``compare``. A Hydra override is either honoured, or refused here."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nbmlm_fairseq.corpus.lessons import FOR_TRAINING, FOR_WEIGHTS, teacher_uses
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.schemes import NB_WEIGHTS, FunctionName, Option, find_scheme, short_name
from nbmlm_fairseq.masking.schemes.own import own_file
from nbmlm_fairseq.pipeline.commands import FIXED_KEYS
from nbmlm_fairseq.pipeline.configs import key_of, value_given

NO_ADAPTATION = "none"  # in --masking: fine-tune the encoder as it is
LENGTH_KEYS = ("optimization.max_update", "optimization.max_epoch")

# The keys that compare sets for each run, with what to do instead of overriding them.
_INSTEAD = {
    **dict.fromkeys(FIXED_KEYS, "Leave the override out"),
    "common.seed": "Use --seed and --seeds",
    "checkpoint.save_dir": "Use --out",
    "checkpoint.finetune_from_model": "Use --encoder or --after",
    "model.hf_model": "Use --encoder",
    "task.masking": "Use --masking",
    "task.nb_temperature": "Use --temperature",
    "task.snapshots": "Use --checkpoints",
    "task.ignore_teacher": "Use --teacher-for",
}


@dataclass(frozen=True)
class CompareSettings:
    """What all runs share. Runs that differ in any of it cannot be compared, so its fields are in the fingerprint."""

    encoder: str
    steps: int | None = None
    checkpoints: int = 4
    config: str | None = None  # a shipped one, taken as it is; None fits the settings to the data and the model
    adapt: tuple[str, ...] = ()  # Hydra overrides
    finetune: tuple[str, ...] = ()
    metric: str = "accuracy"
    after: str | None = None  # another experiment, from whose adapted models these runs start
    teacher: str | None = None  # a method of ``fit``
    teacher_for: str | None = None

    def __post_init__(self) -> None:
        teacher_uses(self.teacher, self.teacher_for)  # refuses a wrong value
        for override in (*self.adapt, *self.finetune):
            if not re.match(r"\+*[\w.]+=", override):
                raise NbmlmError(
                    f"{override!r} is no Hydra override. Write KEY=VALUE, as in task.tokens_per_sample=128."
                )
            if (key := key_of(override)) in _INSTEAD:
                raise NbmlmError(f"compare sets {key} for each run. {_INSTEAD[key]}.")
        for key in LENGTH_KEYS:
            if self.steps and value_given(self.adapt, key):
                raise NbmlmError(f"--steps and --adapt {key} both say how long to adapt. Leave one of them out.")
        if self.own_table and not self.own_table.is_file():
            raise NbmlmError(f"{self.own_table}: no such file. Give task.nb_weights the path of a weight table.")

    @property
    def teacher_uses(self) -> tuple[str, ...]:
        return teacher_uses(self.teacher, self.teacher_for)

    def takes_teachers_weights(self, scheme: str) -> bool:
        """Return whether a scheme is also run with the weights from a teacher's labels."""
        makes_tables = scheme != NO_ADAPTATION and NB_WEIGHTS in find_scheme(scheme).options and not self.own_table
        return makes_tables and FOR_WEIGHTS in self.teacher_uses

    def option_given(self, option: Option) -> object:
        """Return the value that --adapt gives to an option of a masking scheme, or None."""
        return value_given(self.adapt, option.key)

    @property
    def own_table(self) -> Path | None:
        """The user's own weight table, which then takes the place of those that compare would make."""
        given = self.option_given(NB_WEIGHTS)
        return Path(str(given)).resolve() if given else None


@dataclass(frozen=True)
class Grid:
    """Which runs to make. A later command on the same folder may ask for more."""

    schemes: Sequence[str]
    seeds: int
    temperatures: Sequence[float] = ()  # several are searched on dev
    min_dfs: Sequence[int] = ()  # likewise

    def __post_init__(self) -> None:
        for name in self.adapting_schemes:
            find_scheme(name)

    @property
    def adapting_schemes(self) -> list[str]:
        return [name for name in self.schemes if name != NO_ADAPTATION]

    def check_against(self, settings: CompareSettings) -> None:
        """Refuse a teacher that would change no run, and --min-df where an override has settled the same thing."""
        if settings.teacher_uses == (FOR_WEIGHTS,) and not any(map(settings.takes_teachers_weights, self.schemes)):
            raise NbmlmError(
                "A teacher for the weights alone changes only the scheme nb, with no table of your own. Add nb to "
                "--masking, or leave out --teacher-for."
            )
        for name in self.adapting_schemes:
            for option in find_scheme(name).options:
                is_set_by_min_df = option in (NB_WEIGHTS, find_scheme(name).min_df_option)
                if self.min_dfs and is_set_by_min_df and settings.option_given(option) is not None:
                    raise NbmlmError(f"--min-df would undo --adapt {option.key}. Leave one of them out.")


class Variant(NamedTuple):
    """A scheme, with the settings that can be searched, and with what a teacher's labels serve in its runs."""

    scheme: str  # as the user gave it
    temperature: float | None = None
    min_df: int | None = None
    teacher_for: tuple[str, ...] = ()

    @property
    def arm(self) -> str:
        """Its key in the report, such as nb or nb+teacher-weights. Of the variants of an arm, dev picks one."""
        return "".join([self.scheme, *(f"+teacher-{use}" for use in self.teacher_for)])

    @property
    def name(self) -> str:
        """A name for its folders, such as nb-T0.8-m50."""
        name = self.scheme if self.scheme == NO_ADAPTATION else folder_name(self.scheme)
        if self.temperature:
            name += f"-T{self.temperature:.15g}"
        if self.min_df:
            name += f"-m{self.min_df}"
        return name + "".join(f"-teacher-{use}" for use in self.teacher_for)

    @property
    def is_finetuned_with_teacher(self) -> bool:
        return FOR_TRAINING in self.teacher_for

    def with_teacher_for(self, use: str) -> Variant:
        return self._replace(teacher_for=(*self.teacher_for, use))

    def without_teacher_for(self, use: str) -> Variant:
        return self._replace(teacher_for=tuple(other for other in self.teacher_for if other != use))


def from_any_folder(scheme: str) -> str:
    """Return a value of --masking that means the same in another working directory."""
    source = find_scheme(scheme).own_source
    if isinstance(source, Path):
        return str(source.resolve())
    if isinstance(source, FunctionName) and source.folder_to_search:
        return f"{source.folder_to_search}/{source}"
    return scheme


def own_files(schemes: Iterable[str]) -> list[Path]:
    """Return the files of those schemes that are a user's own. One that cannot be loaded is refused."""
    files = []
    for scheme in schemes:
        if source := find_scheme(scheme).own_source:
            file = own_file(source)
            if not file.is_file():
                raise NbmlmError(f"{scheme}: no such file. Check the path in --masking.")
            files.append(file)
    return files


def folder_name(scheme: str) -> str:
    """Return a scheme's part in the names of its runs. An own scheme's has a digest, so an edited file is run anew."""
    if not find_scheme(scheme).own_source:
        return scheme
    (file,) = own_files([scheme])
    digest = hashlib.blake2b(file.read_bytes(), digest_size=4).hexdigest()
    return re.sub(r"[^\w-]", "-", short_name(scheme)) + f"-{digest}"
