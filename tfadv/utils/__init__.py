"""Small tools that know nothing of attacks."""

from tfadv.utils import usercode

__all__ = ["usercode"]
