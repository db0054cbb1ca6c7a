"""Opens images, PDFs, audio and video for the API, which only measures them, and the worker, which decodes them."""

from .request import Decoded, check, decode
