"""Radio's own terms: budgets in dB, the channel, and what a perturbation costs."""

from tfadv.radio.channel import Band, Channel
from tfadv.radio.frames import budget, has_iq_layout, noise_power, power, to_complex
from tfadv.radio.measures import measure, occupied_band, out_of_band, psr_db, ssim, summarise

__all__ = [
    "Band",
    "Channel",
    "budget",
    "has_iq_layout",
    "measure",
    "noise_power",
    "occupied_band",
    "out_of_band",
    "power",
    "psr_db",
    "ssim",
    "summarise",
    "to_complex",
]
