"""Transforms of images: arrays with the channels last, or PIL images.

Arrays are worked on by OpenCV and PIL images by Pillow, as in MindSpore, and the two do not give the same
pixels.
"""

from mycena.dataset.transforms.base import not_random
from mycena.dataset.vision import py_transforms
from mycena.dataset.vision.augmentation import *
from mycena.dataset.vision.boxes import *
from mycena.dataset.vision.codecs import *
from mycena.dataset.vision.colour import *
from mycena.dataset.vision.cropping import *
from mycena.dataset.vision.images import *
from mycena.dataset.vision.mixing import *
from mycena.dataset.vision.numeric import *
from mycena.dataset.vision.warping import *
