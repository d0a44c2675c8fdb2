"""Transforms of text, and vocabularies."""

from mycena.dataset.text.sequences import *
from mycena.dataset.text.tokenizers import *
from mycena.dataset.text.vocabulary import *
