"""The few kinds of panel and variable that the dashboards are made of."""

from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import barchart, common, dashboard, prometheus, stat
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.builders import timeseries as graphs
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")

P = TypeVar("P", stat.Panel, graphs.Panel, tables.Panel, barchart.Panel)


@dataclass(frozen=True)
class Column:
    title: str
    query: str
    settings: dict[str, object] = field(default_factory=dict)
    """Grafana's field options, such as `unit`."""


def board(uid: str, title: str) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("seedsweep").type(model.DashboardLinkType.DASHBOARDS)
    return (
        dashboard.Dashboard(f"seedsweep / {title}")
        .uid(f"seedsweep-{uid}")
        .tags(["seedsweep"])
        .link(others.tags(["seedsweep"]).keep_time(True))
        .time("now-3h", "now")
        .refresh("5s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
    )


def choice(label: str, series: str, several: bool = False) -> dashboard.QueryVariable:
    """A variable over a label's values. It is read again at each refresh, as they come and go."""
    variable = (
        dashboard.QueryVariable(label)
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )
    if several:
        everything = model.VariableOption(selected=True, text="All", value="$__all")
        variable.multi(True).include_all(True).current(everything)
    return variable


def _placed(panel: P, title: str, meaning: str, width: int, height: int) -> P:
    return panel.title(title).description(meaning).datasource(SOURCE).span(width).height(height)


def _query(number: int, text: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(ascii_uppercase[number]).datasource(SOURCE).expr(text)


def _steps(*colours: str) -> dashboard.ThresholdsConfig:
    """The first colour is for 0, and the second from 1 up."""
    steps = [model.Threshold(value=n or None, color=colour) for n, colour in enumerate(colours)]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def tile(
    title: str,
    meaning: str,
    query: str,
    unit: str = "short",
    label: str = "",
    alarming: bool = False,
    width: int = 4,
) -> stat.Panel:
    """One number, or with `label` that label's value. An `alarming` one is red above 0."""
    return (
        _placed(stat.Panel(), title, meaning, width, 4)
        .with_target(_query(0, query).instant().legend_format(f"{{{{{label}}}}}" if label else ""))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .text_mode(styles.BigValueTextMode.NAME if label else styles.BigValueTextMode.VALUE)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .thresholds(_steps("text", "red") if alarming else _steps("text"))
        .unit(unit)
        .no_value("–")
    )


def graph(
    title: str, meaning: str, queries: dict[str, str], unit: str = "short", width: int = 8
) -> graphs.Panel:
    """`queries` maps each line's legend to its query."""
    legend = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI)
    panel = _placed(graphs.Panel(), title, meaning, width, 8).unit(unit)
    for number, (name, query) in enumerate(queries.items()):
        panel.with_target(_query(number, query).range().legend_format(name))
    return panel.legend(legend).tooltip(tooltip).interval("5s")


def _joined(
    panel: tables.Panel | barchart.Panel,
    labels: list[str],
    columns: list[Column],
    hidden: list[str],
) -> None:
    """A row for each combination of the labels, in the first one's order."""
    titles = {f"Value #{ascii_uppercase[n]}": column.title for n, column in enumerate(columns)}
    for number, column in enumerate(columns):
        panel.with_target(_query(number, column.query).instant().format(PromQueryFormat.TABLE))
        if column.settings:
            settings = [model.DynamicConfigValue(*each) for each in column.settings.items()]
            panel.override_by_name(column.title, settings)
    steps: dict[str, object] = {
        "merge": {},
        "sortBy": {"sort": [{"field": labels[0]}]},
        "organize": {
            "excludeByName": dict.fromkeys(["Time", *hidden], True),
            "indexByName": {name: place for place, name in enumerate([*labels, *titles])},
            "renameByName": titles,
        },
    }
    for name, options in steps.items():
        panel.with_transformation(model.DataTransformerConfig(id_val=name, options=options))


def table(title: str, meaning: str, labels: list[str], columns: list[Column]) -> tables.Panel:
    """A column without a title is there for the labels that its query brings."""
    panel = _placed(tables.Panel(), title, meaning, 24, 10).show_header(True).min_width(70)
    untitled = [f"Value #{ascii_uppercase[n]}" for n, each in enumerate(columns) if not each.title]
    _joined(panel, labels, columns, hidden=untitled)
    return panel.thresholds(_steps("blue")).no_value("–")


def bars(title: str, meaning: str, order: str, across: Column, up: Column) -> barchart.Panel:
    panel = _placed(barchart.Panel(), title, meaning, 8, 8)
    _joined(panel, [order], [across, up], hidden=[order])
    return (
        panel.x_field(across.title)
        .orientation(styles.VizOrientation.VERTICAL)
        .x_tick_label_spacing(100)
        .fill_opacity(80)
        .legend(common.VizLegendOptions().show_legend(False))
    )
