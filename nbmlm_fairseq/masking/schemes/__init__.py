"""The registry of masking schemes. To add one, write its module in this folder and give it an entry in ``SCHEMES``.

The task, ``inspect`` and ``compare`` take their names, default temperatures and flags from here. This module imports
nothing heavy, because ``nbmlm --help`` reads it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from nbmlm_fairseq.errors import NbmlmError

if TYPE_CHECKING:
    import numpy as np

    from nbmlm_fairseq.tokens.ragged import Ragged
    from nbmlm_fairseq.tokens.vocabulary import Vocabulary

# Takes the token ids of one sample, and returns a score for each position. A higher score is masked more often.
PositionScores = Callable[["np.ndarray"], "np.ndarray"]

_TABLE_SUFFIXES = (".tsv", ".csv", ".txt")
_FUNCTION = re.compile(r"(?P<folder>.*[/\\])?(?P<module>[\w.-]+?)(\.py)?:(?P<function>\w+)")


class SchemeData(Protocol):
    """What a scheme is built from: a data directory, or the texts that the collator was given."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def has_labels(self) -> bool: ...

    def items(self, name: str) -> Ragged:
        """Return, for the name ``train``, the texts to adapt on."""

    def labelled(self, split: str) -> tuple[Ragged, np.ndarray]:
        """Return, for the split ``train``, its items and their true labels."""

    def scores(self) -> np.ndarray:
        """Return the Naive Bayes score of each id."""

    def token_ids(self, texts: list[str]) -> list[list[int]]:
        """Return the ids of some texts, with no end tokens."""


@dataclass(frozen=True)
class Option:
    """A setting of a scheme. It becomes a flag of the task and of ``inspect``, and an argument of ``build``."""

    name: str  # pmi_min_df is the flag --pmi-min-df, and the Hydra key task.pmi_min_df
    type: type  # int, float, str or Path
    default: Any
    help: str

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def key(self) -> str:
        return f"task.{self.name}"


@dataclass(frozen=True)
class Scheme:
    """An entry of the registry."""

    module: str  # in this folder; it defines ``build(data, **options)``, which returns the scheme's PositionScores
    temperature: float  # the default, unless a config lists another in task.default_temperatures
    options: tuple[Option, ...] = ()
    min_df_option: Option | None = None  # the one of its options that ``compare --min-df`` sets
    own_source: Path | FunctionName | None = None  # of a user's own scheme; it is the second argument of ``build``

    def build(self, data: SchemeData, settings: Mapping[str, Any]) -> PositionScores:
        """Build the scheme for a data directory. It takes its own options from ``settings``, and ignores the rest."""
        values = {}
        for option in self.options:
            given = settings.get(option.name)
            values[option.name] = option.default if given is None else option.type(given)
        build = import_module(f"{__name__}.{self.module}").build
        if self.own_source:
            return CheckedScores(str(self.own_source), build(data, self.own_source))
        return CheckedScores(self.module, build(data, **values))


NB_WEIGHTS = Option("nb_weights", Path, None, "the weight table (default: nb_weights.tsv in the data directory)")
PMI_MIN_DF = Option("pmi_min_df", int, 10, "under pmi, tokens in fewer documents score 0")

UNIFORM = "uniform"
OWN_SCHEMES = "your own TABLE.tsv or module:function"

# The temperatures are the paper's for task adaptation. Uniform masking is the same at any temperature.
SCHEMES = {
    "nb": Scheme("naive_bayes", temperature=0.4, options=(NB_WEIGHTS,)),
    UNIFORM: Scheme("uniform", temperature=0.4),
    "frequency": Scheme("frequency", temperature=3.5),
    "pmi": Scheme("pmi", temperature=0.1, options=(PMI_MIN_DF,), min_df_option=PMI_MIN_DF),
}


def find_scheme(name: str) -> Scheme:
    """Return an entry of the registry, or one for a user's own table or function, which takes nb's temperature."""
    if name in SCHEMES:
        return SCHEMES[name]
    source = own_source(name)
    if source is None:
        raise NbmlmError(
            f"There is no masking scheme {name!r}. Choose from {', '.join(SCHEMES)}, or give {OWN_SCHEMES}."
        )
    return Scheme("own", SCHEMES["nb"].temperature, own_source=source)


def all_options() -> list[Option]:
    """Return the options of all schemes. One that several schemes share is listed once."""
    return list(dict.fromkeys(option for scheme in SCHEMES.values() for option in scheme.options))


def own_temperatures() -> str:
    """Spell each scheme's default temperature, for a flag's help."""
    return ", ".join(f"{name} {scheme.temperature:g}" for name, scheme in SCHEMES.items() if name != UNIFORM)


def listed_temperature(name: str, listed: str = "") -> float:
    """Return a scheme's temperature from a config's list, such as ``nb=0.1,frequency=2.5``, or else its entry's."""
    scheme = find_scheme(name)
    # Checkpoints of uniform masking record nb's temperature, and a run resumes only with the one that it recorded.
    listed_name = "nb" if name == UNIFORM or scheme.own_source else name
    try:
        temperatures = dict(pair.split("=") for pair in listed.replace(" ", "").split(",") if pair)
        return float(temperatures.get(listed_name, scheme.temperature))
    except ValueError:
        raise NbmlmError(f"Cannot read the default temperatures {listed!r}. Write them as nb=0.1,pmi=0.2.") from None


@dataclass(frozen=True, eq=False)
class CheckedScores:
    """Checks what a scheme returns, because the masker would draw from wrong scores without complaint."""

    scheme: str  # for messages
    scores: PositionScores

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        import numpy as np

        scores = np.asarray(self.scores(ids))
        if scores.shape != ids.shape:
            raise NbmlmError(
                f"The masking scheme {self.scheme} gave scores of the shape {scores.shape} for a sample of {len(ids)} "
                "tokens. It must give one score for each token, the two end tokens included."
            )
        if not np.isfinite(scores).all():
            raise NbmlmError(
                f"The masking scheme {self.scheme} gave a score that is infinite or not a number. To make a token "
                "unlikely to be masked, give it a low score."
            )
        return scores


@dataclass(frozen=True)
class FunctionName:
    """``module:function``. The module may be given by its file, as in ``ideas/rare.py:score``."""

    folder: str | None
    module: str
    function: str

    def __str__(self) -> str:
        return f"{self.module}:{self.function}"

    @property
    def folder_to_search(self) -> Path | None:
        """The folder that was named, or else the working directory if the module is there. None leaves it to Python."""
        path = Path(*self.module.split("."))
        is_here = Path(f"{path}.py").is_file() or (path / "__init__.py").is_file()
        return Path(self.folder or ".").resolve() if self.folder or is_here else None


def own_source(name: str) -> Path | FunctionName | None:
    """Return what a value of --masking points to, or None if it is neither a table nor a function."""
    if match := _FUNCTION.fullmatch(name):
        return FunctionName(match["folder"], match["module"], match["function"])
    if Path(name).suffix.lower() in _TABLE_SUFFIXES or Path(name).is_file():
        return Path(name)
    return None


def short_name(name: str) -> str:
    """Return a scheme's name without any folders."""
    source = own_source(name)
    return source.name if isinstance(source, Path) else str(source or name)
