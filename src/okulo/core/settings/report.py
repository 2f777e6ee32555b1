"""Settings of a report."""

from okulo.core.settings.base import Settings, setting
from okulo.core.settings.values import Count


class ReportSettings(Settings):
    """Final scores"""

    episodes: Count = setting(
        0, "fresh episodes for each last checkpoint; 0 takes its last evaluation instead", ge=0, le=10**6
    )
