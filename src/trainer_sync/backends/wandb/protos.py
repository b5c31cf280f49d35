"""The one private name of the W&B SDK that is used in this process: the messages of a `.wandb` file."""

import os
from functools import cache
from typing import Any


@cache
def record_class() -> Any:
    os.environ["WANDB_ERROR_REPORTING"] = "false"  # older SDKs set up their reporting on import
    from wandb.proto.wandb_internal_pb2 import Record

    return Record
