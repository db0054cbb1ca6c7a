"""What a process takes from its machine: settings, files, text, addresses and the log."""

from .addresses import LOOPBACK, check_port, free_port, is_http_url, is_loopback, join_address
from .files import drafting, lock_on, replacing, write_private
from .settings import Settings, load_settings
from .text import encoding_of, not_text, read_text, reading, tidy, unfenced
