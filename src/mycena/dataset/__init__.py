"""Data pipelines: sources, the operations on them, and transforms."""

from mycena import aliases as _aliases
from mycena.dataset import config, text, transforms, vision
from mycena.dataset.callbacks import *
from mycena.dataset.config import ErrorSamplesMode, get_seed, set_seed
from mycena.dataset.iterators import *
from mycena.dataset.operations import *
from mycena.dataset.pipeline.steps import PipelineError
from mycena.dataset.samplers import *
from mycena.dataset.sources.annotated import *
from mycena.dataset.sources.base import SourceDataset
from mycena.dataset.sources.folders import *
from mycena.dataset.sources.packed import *
from mycena.dataset.sources.python import *
from mycena.dataset.sources.text import *
from mycena.dataset.sources.unsupported import *

_aliases.install()
