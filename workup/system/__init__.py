"""What a process takes from its machine: settings, files, text, tables, addresses and the log."""

from .addresses import LOOPBACK, check_port, free_port, is_http_url, is_loopback, join_address
from .files import drafting, lock_on, replacing, write_private
from .settings import Settings, data_folder, load_settings, running_server
from .tables import HEADER_WITHIN, Table, check_headings, column_name, read_table
from .text import codec_name, encoding_of, is_fence, not_text, numbered_lines, read_text, reading, tidy, unfenced
