"""MkDocs hooks: the pages that come from the code or from the repository's root, and equations as MathML."""

import html
import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.structure.files import File, Files

from okulo.cli.flags import shown
from okulo.config.run_config import SUITES
from okulo.core.registry import built_in_methods
from okulo.core.settings.base import Settings, flag
from okulo.core.settings.report import FigureSettings, ReportSettings
from okulo.core.settings.run import EnvSettings, EvalSettings, RunSettings, SweepSettings
from okulo.core.settings.tuning import ClusterSettings, TuneSettings
from okulo.evaluation.request import all_options

ROOT = Path(__file__).parents[1]
PUBLIC_MODULES = [
    "okulo",
    *(f"okulo.{x}" for x in ("ltl", "keypoints", "world_model", "core", "buffers", "nn")),
]
_EQUATION = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_files(files: Files, config: Any) -> Files:
    pages = {
        "index.md": (ROOT / "README.md").read_text("utf-8").replace("](docs/", "]("),
        "api.md": "\n\n".join(_api()),
        "settings.md": "\n".join(_settings()),
    }
    copied = [ROOT / "CHANGELOG.md", ROOT / "LICENSE", *(ROOT / "examples").glob("*.*")]
    pages |= {x.relative_to(ROOT).as_posix(): x.read_text("utf-8").replace("](docs/", "](") for x in copied}
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace("](../examples/", "](examples/")


def on_page_content(content: str, **_: Any) -> str:
    """Browsers draw MathML by themselves, so the site loads no script from elsewhere."""
    display = {"span": "inline", "div": "block"}
    return _EQUATION.sub(lambda x: convert(html.unescape(x[2]), display=display[x[1]]), content)


def _api() -> Iterator[str]:
    yield "# The Python interface"
    for module in PUBLIC_MODULES:
        yield f"## {module}"
        for name in importlib.import_module(module).__all__:
            if f"{module}.{name}" not in PUBLIC_MODULES and not name.startswith("_"):
                yield f"::: {module}.{name}"


def _settings() -> Iterator[str]:
    yield "# Every setting\n"
    yield "In Python and in a config file, `--num-envs` is `num_envs`."
    yield "[Tuned defaults](agents.md#defaults) may replace the defaults below."
    yield "`okulo train METHOD ENV --help` shows those that a run really gets."
    for group in (RunSettings, EnvSettings, *SUITES.values()):
        yield from _table(group.__doc__ or "", group)
    for method in built_in_methods().values():
        yield from _table(f"`okulo train {method.name}`", method.all_settings)
    yield from _table("`okulo sweep`", SweepSettings)
    yield from _table("`okulo tune`", TuneSettings, ClusterSettings)
    yield from _table("`okulo eval`", EvalSettings, *(x.settings for x in all_options()))
    yield from _table("`okulo report`", ReportSettings, FigureSettings)
    yield from _table(
        "`okulo export`", *dict.fromkeys(x.export_settings for x in built_in_methods().values())
    )


def _table(title: str, *groups: type[Settings]) -> Iterator[str]:
    yield f"\n## {title}\n\n| Flag | Default | Meaning |\n|---|---|---|"
    for group in groups:
        for name, field in group.model_fields.items():
            if group.traits(name).format_1 is None:
                meaning = re.sub(r"[][|<*_]", lambda x: f"&#{ord(x[0])};", field.description or "")
                yield f"| `{flag(name)}` | `{shown(field.default)}` | {meaning} |"
