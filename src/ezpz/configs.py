"""The older home of the configuration classes."""

from ezpz.data.arguments import HfDataTrainingArguments as HfDataTrainingArguments
from ezpz.utils.deepspeed import ZeroConfig as ZeroConfig
from ezpz.utils.deepspeed import load_ds_config as load_ds_config
