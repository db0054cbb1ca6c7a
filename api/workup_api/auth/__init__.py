"""Authentication and authorisation."""

from .authenticator import Authenticator
from .callers import Caller, caller
