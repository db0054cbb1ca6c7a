"""Who is calling, and whether they may."""

from .authenticator import Authenticator
from .callers import Caller, caller
