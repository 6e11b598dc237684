from tfadv.data.dataset import Dataset
from tfadv.data.generator import generate_radio
