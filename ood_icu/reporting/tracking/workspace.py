"""A saved view of a W&B project, with a panel for each thing that the tracker logs."""

import math
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ood_icu.errors import UserError
from ood_icu.reporting.tracking.session import WandbSettings, load_wandb, require_key

if TYPE_CHECKING:
    from wandb_workspaces.workspaces import Workspace

CURVES = {
    "train_loss": "Training loss",
    "val_loss": "Validation loss",
    "val_auroc": "Validation AUROC",
}
MOST_LINES = 100


def create_dashboard(settings: WandbSettings) -> str:
    """Save a new view in the project on the W&B server, and give its address."""
    if not find_spec("wandb_workspaces"):
        raise UserError("The dashboard needs one more package: pip install wandb-workspaces")
    require_key()
    wandb = load_wandb()
    try:
        api = wandb.Api()
        entity = settings.entity or api.settings["entity"] or api.default_entity
        if not entity:
            raise UserError("Your W&B account has no default team. Name one: logger.entity=NAME.")
        return workspace(entity, settings.project).save().url
    except (wandb.Error, wandb.sdk.lib.service.service_connection.WandbApiFailedError) as error:
        raise UserError(
            f"W&B did not save the dashboard ({str(error).strip().rstrip('.')}). Check your key, "
            f"and that the project {settings.project} exists: log or sync a run to it first."
        ) from None


def workspace(entity: str, project: str) -> "Workspace":
    load_wandb()
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as views

    def section(name: str, columns: int, *content: panels.interface.PanelTypes) -> views.Section:
        rows = math.ceil(len(content) / columns)
        layout = views.SectionLayoutSettings(columns=columns, rows=rows)
        return views.Section(name, list(content), is_open=True, layout_settings=layout)

    def charts(*names: str) -> list[panels.MediaBrowser]:
        return [panels.MediaBrowser(media_keys=[f"charts/{name}"], num_columns=1) for name in names]

    table = panels.WeavePanelSummaryTable
    of_sites = charts("funnel", "observed_expected", "ranking")
    curves = [
        panels.LinePlot(title, x="epoch", y=[f"curve/{name}"], max_runs_to_show=MOST_LINES)
        for name, title in CURVES.items()
    ]
    by_size = panels.ScatterPlot(
        "Test AUROC against training stays",
        x=panels.SummaryMetric("train_stays"),
        y=panels.SummaryMetric("auroc"),
        log_x=True,
    )
    by_model = panels.BarPlot(
        "Test AUROC", [panels.SummaryMetric("auroc")], max_bars_to_show=MOST_LINES
    )
    pinned = [f"config:{key}.value" for key in ("scenario", "model", "sampling", "holdout", "seed")]
    return views.Workspace(
        entity=entity,
        project=project,
        name="ood_icu",
        sections=[
            section("Do sites differ?", 2, table(table_name="ranking"), *of_sites),
            section(
                "Does local data help?",
                2,
                table(table_name="comparisons"),
                table(table_name="scenarios"),
                *charts("paired_differences", "local_curve"),
            ),
            section("Learning curves", 3, *curves),
            section("Models", 2, by_model, by_size),
        ],
        settings=views.WorkspaceSettings(x_axis="epoch", max_runs=MOST_LINES),
        runset_settings=views.RunsetSettings(pinned_columns=[*pinned, "summary:auroc"]),
    )
