"""What each kind of store cannot hold, and how the services that speak MLflow's API differ from MLflow."""

import os
import re
import sys
from dataclasses import dataclass, replace

from ...contract import Limits
from .tags import MANIFEST, NAME, PARENT

PARAM_LENGTH = 6000
TAG_LENGTH = 8000
EXPERIMENT_TAG_LENGTH = 5000
_ODD_CHARACTER = r"[^\w.\-/ ]" if os.name == "nt" else r"[^\w.\-/ :]"
LIMITS = Limits(
    # Besides odd characters, MLflow refuses a name that path normalisation would change.
    refused_characters=_ODD_CHARACTER + r"|^/|/\Z|(?<=/)/|(?<![^/])\.(?=\.?(/|\Z))|^\.(?=\.)",
    max_name_length=250,
    reserved_names=frozenset({NAME, PARENT, MANIFEST}),
    text_params=True,
    max_param_length=PARAM_LENGTH,
    max_tag_length=TAG_LENGTH,
    max_run_name_length=250,
    max_project_tag_length=EXPERIMENT_TAG_LENGTH,
    respelled_live=r"[^0-9A-Za-z_. :/-]",
    infinities=False,
    negative_zero=False,
    one_epoch_a_step=True,
    parents=True,
    project_tags=True,
    files=True,
    files_hiding_images=r"images/[^/]+",  # one name there that the page cannot parse, and it draws no image at all
)
FOLDER_LIMITS = replace(
    LIMITS,
    # Windows drops a dot or a space from the end of a file's name.
    refused_characters=f"{LIMITS.refused_characters}" + (r"|[. ](?=/|\Z)" if os.name == "nt" else ""),
    names_are_files=True,
    changes_params=True,
    case_sensitive=sys.platform not in ("win32", "darwin"),
    infinities=True,
    negative_zero=True,
    batch_points=20_000,
)
_SERVER_LIMITS = replace(LIMITS, batch_points=40_000, writers=2)


def collated(limits: Limits) -> Limits:
    """By default MySQL, MariaDB and SQL Server take `Loss`, `loss ` and (the first two) `lóss` for `loss`."""
    return replace(limits, case_sensitive=False, accent_sensitive=False)


@dataclass(frozen=True)
class Service:
    """MLflow's own server, or another that speaks its API."""

    name: str
    limits: Limits = _SERVER_LIMITS
    points_a_request: int = 1000
    points_a_page: int = 25_000
    runs_a_page: int = 1000
    max_tags: int | None = None
    overwrites_tags: bool | None = None
    """None until a write has shown it."""
    drops_repeats: bool = False
    """It is known to ignore a point that it already has."""
    lags: bool = False
    """It may accept points well before it returns them."""
    caveat: str | None = None
    """What the user is told once a refusal has shown that this is the service."""


MLFLOW = Service("mlflow", drops_repeats=True)
_EARLY_MLFLOW = replace(
    MLFLOW,
    name="mlflow-2.0",
    limits=replace(_SERVER_LIMITS, max_param_length=500, max_tag_length=5000),
    caveat="this server keeps 500 characters of a param and 5,000 of a tag",
)
# Its documented quotas for a run.
DATABRICKS = Service("databricks", replace(_SERVER_LIMITS, max_params=1600), max_tags=1600, overwrites_tags=True)
# From "Service limits in Azure Machine Learning", and these reports: azure-sdk-for-python 35685 (200 params) and
# 39198 (metrics lag), mlflow 10694 (pages). Nothing states its longest param, so that is MLflow 2.0's.
AZURE = Service(
    "azure",
    replace(_SERVER_LIMITS, max_params=200, max_param_length=500, max_tag_length=1000, max_name_length=100),
    points_a_request=250,
    points_a_page=999,
    runs_a_page=999,
    max_tags=50,
    overwrites_tags=True,
    lags=True,
    caveat="Azure ML keeps 200 params of 500 characters, and 50 tags of 1,000",
)
# From its source, lib/api/ml/mlflow and app/models/ml. A run's files are a package there, which takes no folders.
GITLAB = Service(
    "gitlab",
    replace(_SERVER_LIMITS, max_param_length=250, max_tag_length=5000, files=False),
    points_a_page=1000,
    overwrites_tags=False,
)
RECOGNISED_LATER = {service.name: service for service in (_EARLY_MLFLOW, AZURE)}
"""The services that `service_saying` can find. A copy's tag has that name, for later commands."""


def service_at(uri: str) -> Service:
    """The service, as far as its address tells."""
    if re.match(r"databricks(:|$)", uri):
        return DATABRICKS
    if re.match(r"azureml:|.*/mlflow/v\d\.\d/subscriptions/", uri):
        return AZURE
    return GITLAB if re.search(r"/api/v4/projects/[^/]+/ml/mlflow$", uri) else MLFLOW


def service_saying(refusal: str) -> Service | None:
    """An address need not tell what is behind it, but the wording of a refusal does."""
    if re.search(r"over the size limit\. FieldName=|MaxResults must be less than", refusal):
        return AZURE
    return _EARLY_MLFLOW if re.search(r"length limit of (500|5000)\b", refusal) else None
