"""Access to the local machine: settings, files, text, tables, network addresses and logging."""

from .addresses import LOOPBACK, check_port, free_port, is_http_url, is_loopback, join_address
from .files import atomic_text_write, atomic_write, file_lock, write_private
from .settings import Settings, data_folder, load_settings, running_server_url
from .tables import HEADER_SEARCH_LINES, Table, check_headings, column_name, read_table
from .text import (
    codec_name,
    detect_encoding,
    explain_read_errors,
    is_code_fence,
    normalize_text,
    not_text_error,
    numbered_lines,
    read_text,
    strip_code_fence,
)
