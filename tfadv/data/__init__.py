"""Data sets: readers, writers and generators. Only reading an image imports TensorFlow."""

from tfadv.data.dataset import Column, Dataset
from tfadv.data.formats.idx import read_idx, write_idx, write_idx_set
from tfadv.data.formats.images import write_images
from tfadv.data.formats.radioml import write_radioml
from tfadv.data.loading import load
from tfadv.data.selection import select
from tfadv.data.synthetic.flows import generate_flows
from tfadv.data.synthetic.frames import generate_radio
from tfadv.data.tables.writer import write_csv, write_table

__all__ = [
    "Column",
    "Dataset",
    "generate_flows",
    "generate_radio",
    "load",
    "read_idx",
    "select",
    "write_csv",
    "write_idx",
    "write_idx_set",
    "write_images",
    "write_radioml",
    "write_table",
]
