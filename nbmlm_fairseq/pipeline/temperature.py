"""The one rule for the temperature of an adaptation whose settings are fitted to the data."""

from __future__ import annotations

from collections.abc import Sequence

from nbmlm_fairseq.masking.schemes import listed_temperature
from nbmlm_fairseq.pipeline.configs import composed

MANY_EPOCHS = 5


def default_temperature(
    scheme: str, config: str, epochs: float, adapts_on_test: bool, overrides: Sequence[str] = ()
) -> float:
    """Return the paper's temperature for a run like this one.

    Over many epochs a low temperature shows the model the same masks again and again. So for many epochs without the
    test texts, the paper raised it to the value in the recipe ``tapt`` (NB-MLM, Appendix C). Any other run takes the
    value in its own config. A user's ``overrides`` go over both.
    """
    recipe = ["+recipe=tapt"] if epochs > MANY_EPOCHS and not adapts_on_test else []
    return listed_temperature(scheme, composed(config, [*recipe, *overrides]).task.default_temperatures)
