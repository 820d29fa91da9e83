"""Image ops, on the CPU and on CUDA. Images are (H, W, C), and sizes are (height, width)."""

from pyrobust.image._color_jitter import color_jitter
from pyrobust.image._composite import composite
from pyrobust.image._decode_rle import decode_rle
from pyrobust.image._gaussian_blur import gaussian_blur
from pyrobust.image._mask_boxes import mask_boxes
from pyrobust.image._morphology import dilate, erode
from pyrobust.image._preprocess import preprocess
from pyrobust.image._reid_transform import ReIDTransform
from pyrobust.image._resize import Resized, crop_resize, letterbox, resize
from pyrobust.image._rgb_to_hsv import rgb_to_hsv
from pyrobust.image._warp_affine import warp_affine

__all__ = [
    "ReIDTransform",
    "Resized",
    "color_jitter",
    "composite",
    "crop_resize",
    "decode_rle",
    "dilate",
    "erode",
    "gaussian_blur",
    "letterbox",
    "mask_boxes",
    "preprocess",
    "resize",
    "rgb_to_hsv",
    "warp_affine",
]
